"""This package turns decoded shots into pictures and video."""
