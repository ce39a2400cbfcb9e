# For predict or render, Table 5: the generator is conditioned on the fMRI tokens.
role: variant
model: {renderer: {conditioning: fmri}}
