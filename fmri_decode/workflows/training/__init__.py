"""These modules serve the commands built on LightningCLI: fit, adapt, validate, test and predict."""
