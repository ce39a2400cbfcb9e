"""Running on several processes, and under a scheduler."""
