"""Check the plug-ins that a model's config names."""

import re
from typing import Any

from torch import nn

from fmri_decode import registry
from fmri_decode.errors import UserError, located


def complete_plug_ins(config: dict[str, Any], task_kind: str = "task") -> dict[str, Any]:
    """Check each plug-in's spec in a model's config, and fill in its defaults. Tasks are of the ``task_kind``."""
    config = dict(config)
    for kind, default in (("encoder", "mlp"), ("renderer", "gallery")):
        with located(f"model.{kind}"):
            config[kind] = registry.complete(kind, config.get(kind) or default, default)
    for key, kind in (("tasks", task_kind), ("targets", "embedder")):
        given, config[key] = config.get(key) or {}, {}
        if not isinstance(given, dict):
            raise UserError(f"model.{key} must map labels to options, as in {{boundary: {{threshold: 0.5}}}}.")
        for label, spec in given.items():
            with located(f"model.{key}.{label}"):
                if not re.fullmatch(r"[A-Za-z][\w-]*", str(label)) or hasattr(nn.ModuleDict(), label):
                    raise UserError("this cannot be a label. Choose another word, of letters and digits.")
                if spec is not None:
                    config[key][label] = registry.complete(kind, spec, label)
    for label, spec in config["tasks"].items():
        if unknown := [name for name in registry.target_names(spec, task_kind) if name not in config["targets"]]:
            raise UserError(f"model.tasks.{label} needs the target {unknown[0]!r}. Add it under model.targets.")
    return config
