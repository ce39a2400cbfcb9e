"""`decode-cli fetch` downloads every model that a config needs, for nodes that cannot reach the internet."""

import logging
from pathlib import Path
from typing import Any

from fmri_decode import configs, registry
from fmri_decode.annotation.default_models import DEFAULT_MODELS
from fmri_decode.commands.common.parser import Parser
from fmri_decode.configs.metrics import TEST_METRICS, metric_specs
from fmri_decode.errors import UserError

log = logging.getLogger(__name__)


def main(arguments: list[str]) -> None:
    """Download the models that a --config needs. Nothing is loaded, so a login node will do."""
    options, config_arguments = _parser().parse_known_args(arguments)

    from fmri_decode.evaluation.scoring import complete_metrics
    from fmri_decode.inference.model_config import complete_plug_ins
    from fmri_decode.pretrained import availability, declarations

    metrics = complete_metrics(metric_specs(options.metrics))
    config = _config(options.ckpt_path, config_arguments)
    specs = complete_plug_ins(config.get("model") or {})
    models = []
    if "model" in config:
        models += declarations.training_models(specs) + declarations.rendering_models(specs)
    if options.annotate:
        models.append(declarations.PretrainedModel(DEFAULT_MODELS[options.annotate]))
    for metric in metrics:
        models += declarations.models_of("metric", registry.complete("metric", metric), specs)
    models = declarations.merged(models)

    failures = []  # all models are tried before a failure is reported
    for model in models:
        try:
            log.info("%s: %s", model.name, availability.download(model))
        except UserError as error:
            failures.append(f"  {error}")
    if failures:
        raise UserError("\n".join([f"{len(failures)} of {len(models)} models could not be fetched:", *failures]))


def _config(ckpt_path: Path | None, config_arguments: list[str]) -> dict[str, Any]:
    from fmri_decode.checkpoints.checkpoint import Checkpoint

    config, unknown = configs.gather(config_arguments)
    if unknown:
        raise UserError(f"`fetch` takes --config and --model options, and not {unknown[0]}. Leave it out.")
    return configs.merge(Checkpoint.read(ckpt_path).config, config) if ckpt_path else config


def _parser() -> Parser:
    parser = Parser(prog="decode-cli fetch", description=main.__doc__, allow_abbrev=False)
    parser.add_argument("--ckpt_path", type=Path, help="those of this checkpoint, at its revisions")
    parser.add_argument("--metrics", nargs="+", default=TEST_METRICS, help="and of these metrics (default: of `test`)")
    parser.add_argument("--annotate", choices=list(DEFAULT_MODELS), help="and this method's captioner")
    return parser
