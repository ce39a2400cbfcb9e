"""This package holds the built-in plug-ins of the kind `metric`."""
