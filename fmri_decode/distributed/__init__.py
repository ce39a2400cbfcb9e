"""This package runs one command in several processes, with launchers, collectives and Lightning strategies."""
