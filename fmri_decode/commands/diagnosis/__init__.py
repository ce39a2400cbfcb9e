"""The checks that `decode-cli doctor` makes of a machine and a config."""
