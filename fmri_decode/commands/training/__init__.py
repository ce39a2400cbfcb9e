"""The commands that run on a Lightning `Trainer`: `fit`, `adapt`, `validate`, `test` and `predict`."""
