"""The package's version, which its build and all that it writes read from here."""

__version__ = "0.2.0"
