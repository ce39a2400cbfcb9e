"""Plumbing for files and for the terminal. Imports no torch."""
