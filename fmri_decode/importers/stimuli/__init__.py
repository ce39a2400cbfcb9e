"""This package brings pictures, films and captions into a store."""
