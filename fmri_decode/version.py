"""The package's version, which its build and all that it writes read from here."""

__version__ = "0.1.0"
