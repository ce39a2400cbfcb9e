# For predict or render, Table 5: the generator is conditioned on the mean of caption and fMRI tokens.
role: decoding
model: {renderer: {conditioning: both}}
