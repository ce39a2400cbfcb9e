# For predict or render, Table 5: the generator is conditioned on the fMRI tokens.
model: {renderer: {conditioning: fmri}}
