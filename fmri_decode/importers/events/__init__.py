"""This package reads a run's events, and finds the shots in them."""
