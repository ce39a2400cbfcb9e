"""The built-in plug-ins of the kind `metric`."""
