# After synmind or synmind-semantic: the subjects' layers and the heads start as ridge regression.
role: variant
model: {ridge_start: true}
