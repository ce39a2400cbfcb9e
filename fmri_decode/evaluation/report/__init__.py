"""This package presents an evaluation: as `report.html`, and as text for the terminal."""
