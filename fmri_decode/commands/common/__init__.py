"""These modules start a command, and define the options that several commands have."""
