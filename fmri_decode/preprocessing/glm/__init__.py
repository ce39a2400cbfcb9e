"""This package estimates one response for each trial of an event-related run."""
