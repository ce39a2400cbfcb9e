"""Scores, each beside what can be had without brain data."""
