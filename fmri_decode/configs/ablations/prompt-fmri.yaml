# For predict or render, Table 5: the generator is conditioned on the fMRI tokens.
role: decoding
model: {renderer: {conditioning: fmri}}
