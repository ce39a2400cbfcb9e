"""This package imports users' files and published data sets into a store."""
