"""This is the closed-form decoder behind the recipes, in plain torch. Start reading at `decoder`."""
