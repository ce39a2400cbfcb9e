"""`decode-cli predict` writes what a model decodes from the test split into a folder."""

import logging
from pathlib import Path

from lightning.pytorch.cli import LightningArgumentParser

from fmri_decode.commands.training import lightning_cli
from fmri_decode.commands.training.predictor import Predictor
from fmri_decode.commands.training.trained_model import TrainedModelCommand
from fmri_decode.distributed import collectives
from fmri_decode.errors import UserError
from fmri_decode.inference.candidates import read_candidates
from fmri_decode.predictions import Control
from fmri_decode.renderers.folder import prediction_folder

log = logging.getLogger(__name__)


class PredictCommand(TrainedModelCommand):
    """Decode the test split: --ckpt_path CKPT --data.store STORE --out DIR."""

    name = "predict"

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        super().add_arguments_to_parser(parser)
        parser.add_argument("--out", type=str | None, help="The folder to write predictions into.")
        parser.add_argument("--gallery", type=str | None, help="Pictures to retrieve: a store, folder or list.")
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
        job = [*self._job(), options.pool, candidates]
        with collectives.held_by_first(prediction_folder(Path(options.out), options.overwrite, job)) as folder:
            self.restore()
            gallery = Path(options.gallery) if options.gallery else None
            predictor = Predictor(self.trainer, self.model, self.datamodule, self.checkpoint)
            predictor.write(folder, gallery, options.control, pool=options.pool, candidates=candidates)
        log.info("Wrote %s", options.out)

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


def main(arguments: list[str]) -> None:
    """Run the command with these ``arguments``."""
    lightning_cli.run(PredictCommand, arguments)
