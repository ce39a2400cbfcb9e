"""Decoded shots to pictures and video."""
