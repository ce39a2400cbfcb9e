"""This package holds one LightningModule per task, and `multitask`, which combines them. Start at `task`."""
