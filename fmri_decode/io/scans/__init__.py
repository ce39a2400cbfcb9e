"""This package reads scans and masks: volumes, surfaces and arrays."""
