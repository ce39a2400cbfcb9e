"""Trainable parts and their mathematics, in plain torch."""
