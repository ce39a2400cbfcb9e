"""Tell a network from a closed-form model, which has no gradients for processes to share."""

from torch import nn


def has_trained_weights(model: nn.Module) -> bool:
    """Say whether the built ``model`` has anything to train by gradients."""
    return any(parameter.requires_grad for parameter in model.parameters())
