"""This package decides what is trained on and what is tested, and keeps the two apart."""
