"""This package imports published data sets, and simulates the phantom."""
