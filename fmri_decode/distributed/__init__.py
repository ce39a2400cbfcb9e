"""Running one command in several processes: launchers, collectives and Lightning strategies."""
