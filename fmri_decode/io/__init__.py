"""This package reads and writes files, and reports progress in the terminal. It imports no torch."""
