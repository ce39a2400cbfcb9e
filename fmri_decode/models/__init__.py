"""This package holds the trainable parts and their mathematics, in plain torch."""
