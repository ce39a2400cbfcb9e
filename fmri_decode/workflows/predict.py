"""A prediction writes what a model decodes from the test split into a folder."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch.cli import LightningArgumentParser

from fmri_decode.configs import arguments_of
from fmri_decode.distributed import collectives
from fmri_decode.errors import UserError
from fmri_decode.inference.candidates import read_candidates
from fmri_decode.predictions import Control
from fmri_decode.renderers.folder import prediction_folder
from fmri_decode.workflows.results import Fitted, Predicted
from fmri_decode.workflows.training import lightning_cli
from fmri_decode.workflows.training.predictor import Predictor
from fmri_decode.workflows.training.trained_model import TrainedModelCommand

log = logging.getLogger(__name__)


class PredictCommand(TrainedModelCommand):
    """Decode the test split: --ckpt_path CKPT --data.store STORE --out DIR."""

    name = "predict"

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        super().add_arguments_to_parser(parser)
        parser.add_argument("--out", type=str | None, help="The folder to write predictions into.")
        parser.add_argument("--gallery", type=str | None, help="Pictures to retrieve: a store, folder or list.")
        parser.add_argument("--split", type=Literal["test", "val"], default="test", help="The split to decode.")
        parser.add_argument("--control", type=Control | None, help="Decode a control in place of the test data.")
        parser.add_argument("--candidates", type=str | None, help="Captions or pictures to identify each shot among.")
        parser.add_argument("--pool", action="store_true", help="Decode the viewers of each showing together.")
        parser.add_argument("--overwrite", action="store_true", help="Replace the results that are there.")

    def before_instantiate_classes(self) -> None:
        super().before_instantiate_classes()
        # Decoding reads no captions, so the store need not have been annotated.
        if self.config.control not in ("ceiling", "decoys"):
            self.config.data.captions = None

    def execute(self) -> None:
        options = self.config
        if not options.out:
            raise UserError("`predict` needs a folder to write into. Pass --out DIR.")
        candidates = read_candidates(Path(options.candidates)) if options.candidates else []
        job = [*self._job(), options.pool, candidates, options.split]
        with collectives.held_by_first(prediction_folder(Path(options.out), options.overwrite, job)) as folder:
            if options.split == "val":
                self._take_validation()
            self.restore()
            gallery = Path(options.gallery) if options.gallery else None
            predictor = Predictor(self.trainer, self.model, self.datamodule, self.checkpoint)
            predictor.write(folder, gallery, options.control, pool=options.pool, candidates=candidates)
        log.info("Wrote %s", options.out)

    def _take_validation(self) -> None:
        data = self.datamodule
        if self.checkpoint.provenance.is_fitted_on(data.store, "val"):
            raise UserError(
                f"{self.checkpoint.path} was fitted on the validation split too. Fit it with its task's option "
                "`fits_validation: false`."
            )
        data.store = data.store.with_validation_as_test()

    def _job(self) -> list[object]:
        """List all that decides a prediction, so that only the same one is resumed."""
        options, checkpoint = self.config, self.checkpoint
        return [
            checkpoint.identity,
            self.datamodule.store.fingerprint,
            options.model,
            options.gallery,
            options.control,
            options.data.subjects,
            options.data.clip,
            options.data.synthesis,
            options.trainer.precision,
        ]


def predict(
    model: Fitted | str | Path, store: str | Path, out: str | Path, options: Mapping[str, Any] | None = None
) -> Predicted:
    """Decode the test split of a store and write the predictions, as `decode-cli predict` does.

    Args:
        model: What `fit` returned, or the path of a checkpoint, a run's folder or an exported folder.
        store: The path of the store to decode, such as `model.store`. For scans that are in no store, use `Decoder`.
        out: The folder for `predictions.jsonl` and any pictures or videos.
        options: The options of `decode-cli predict` without their dashes, as in `{"pool": True}`.

    Returns:
        The `Predicted` folder, to pass to `evaluate` or to read as a `table`.
    """
    if not isinstance(store, str | Path):
        raise UserError(
            "`predict` takes a store's path, such as `model.store`. For arrays, use `model.decoder.decode`."
        )
    checkpoint = model.folder if isinstance(model, Fitted) else Path(model).expanduser()
    store, out = Path(store).expanduser(), Path(out).expanduser()
    where = {"ckpt_path": checkpoint, "data.store": store, "out": out}
    lightning_cli.run(PredictCommand, arguments_of((), {**(options or {}), **where}))
    return Predicted(out, store)
