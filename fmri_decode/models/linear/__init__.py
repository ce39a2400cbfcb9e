"""The closed-form decoder behind the recipes, in plain torch. docs/recipes.md describes the method."""
