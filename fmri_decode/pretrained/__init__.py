"""This package puts frozen models behind small interfaces. None is an nn.Module, so none can enter a checkpoint."""
