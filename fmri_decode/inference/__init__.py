"""This package uses a trained model to decode scans and to identify stimuli."""
