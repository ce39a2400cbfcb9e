"""Tiny random models stand in for the pretrained ones, where only the plumbing is tried."""
