"""This package imports the runs or trials that a manifest lists."""
