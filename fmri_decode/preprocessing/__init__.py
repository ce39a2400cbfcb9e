"""This package turns raw BOLD into what is decoded: cleaned runs, or the estimates of single trials."""
