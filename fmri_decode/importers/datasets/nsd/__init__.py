"""`prepare nsd` imports the Natural Scenes Dataset."""
