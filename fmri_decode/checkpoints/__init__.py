"""This package holds the checkpoint format and its migrations."""
