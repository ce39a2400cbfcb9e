"""One LightningModule per task, and the one that combines them."""
