"""Add subjects to a trained model without changing what it gives for the others."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from torch import Tensor, nn

from fmri_decode.models.encoders import SubjectLinear


class Group(TypedDict):
    """These subjects were added at one time. Their names are typed, so that a config's parser leaves `01` as text."""

    subjects: list[str]
    lora_rank: int


def add_adapters(model: nn.Module, groups: Sequence[Group]) -> None:
    """Give each group of `subjects` its own LoRA of `lora_rank` on the shared linear layers.

    Only the last group's adapters and input layers are left to train.
    """
    input_modules = [module for module in model.modules() if isinstance(module, SubjectLinear)]
    subject_layers = {layer for module in input_modules for layer in module.modules()}
    shared_names = [
        name for name, module in model.named_modules() if isinstance(module, nn.Linear) and module not in subject_layers
    ]
    for number, group in enumerate(groups):
        if group["lora_rank"] and shared_names:
            from peft import LoraConfig, inject_adapter_in_model

            config = LoraConfig(r=group["lora_rank"], lora_alpha=group["lora_rank"], target_modules=shared_names)
            with warnings.catch_warnings(action="ignore"):  # that the model has an adapter already
                inject_adapter_in_model(config, model, _name(number))
    model.requires_grad_(False)
    for module in input_modules:
        for subject in groups[-1]["subjects"]:
            module.of(subject).requires_grad_(True)
    select_adapter(model, groups, groups[-1]["subjects"][0])


def select_adapter(model: nn.Module, groups: Sequence[Group], subject: str) -> None:
    """Switch on the adapters of the subject's group alone, or none."""
    names = [_name(number) for number, group in enumerate(groups) if subject in group["subjects"]]
    for module in model.modules():
        if hasattr(module, "lora_A"):
            module.set_adapter([name for name in names if name in module.lora_A])  # type: ignore[operator]


def weights_that_fit(weights: Mapping[str, Any], model: nn.Module) -> dict[str, Tensor]:
    """Select those of the ``weights`` that ``model`` has, under its names for them.

    A layer with an adapter keeps its own weights under ``base_layer``, so names are compared without that.
    """
    plain = {key.replace(".base_layer.", "."): value for key, value in weights.items()}
    return {key: plain[name] for key in model.state_dict() if (name := key.replace(".base_layer.", ".")) in plain}


def _name(number: int) -> str:
    return f"group{number}"
