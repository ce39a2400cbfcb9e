"""Decode what a person saw from fMRI."""
