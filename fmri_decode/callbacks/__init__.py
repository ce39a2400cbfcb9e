"""This package holds the Lightning callbacks."""
