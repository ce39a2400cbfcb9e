"""The mathematics of the task `evidence`: ridge regression, read as noisy evidence about what was shown."""
