"""This package scores predictions, each beside its floor: the best score reached without brain data."""
