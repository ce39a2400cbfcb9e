"""`decode-cli fetch` downloads every model that a config needs, for nodes that cannot reach the internet."""

import logging
from collections.abc import Sequence
from pathlib import Path

from fmri_decode import configs, registry
from fmri_decode.annotation.methods import DEFAULT_MODELS
from fmri_decode.checkpoints.checkpoint import Checkpoint
from fmri_decode.errors import UserError
from fmri_decode.inference.model_config import complete_plug_ins
from fmri_decode.pretrained import availability
from fmri_decode.pretrained.declarations import PretrainedModel, merged, models_of, rendering_models, training_models

log = logging.getLogger(__name__)


def fetch(
    ckpt_path: Path | None, metrics: Sequence[registry.Spec], annotate: str | None, options: Sequence[str]
) -> None:
    """Nothing is loaded, so a login node will do. All models are tried before a failure is reported."""
    config, unknown = configs.gather(options)
    if unknown:
        raise UserError(f"`fetch` takes --config and --model options, and not {unknown[0]}. Leave it out.")
    if ckpt_path:
        config = configs.merge(Checkpoint.read(ckpt_path).config, config)
    specs = complete_plug_ins(config.get("model") or {})
    models = [*training_models(specs), *rendering_models(specs)] if "model" in config else []
    models += [PretrainedModel(DEFAULT_MODELS[annotate])] if annotate else []
    for spec in metrics:
        models += models_of("metric", registry.complete("metric", spec), specs)
    models, failures = merged(models), []
    for model in models:
        try:
            log.info("%s: %s", model.name, availability.download(model))
        except UserError as error:
            failures.append(f"  {error}")
    if failures:
        raise UserError("\n".join([f"{len(failures)} of {len(models)} models could not be fetched:", *failures]))
