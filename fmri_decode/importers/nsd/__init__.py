"""`prepare nsd`: the Natural Scenes Dataset."""
