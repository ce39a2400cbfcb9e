"""Users' files to a store."""
