"""`decode-cli validate` repeats a fit's validation, on the whole split."""

from lightning.pytorch.cli import LightningArgumentParser

from fmri_decode.workflows.training import lightning_cli
from fmri_decode.workflows.training.trained_model import TrainedModelCommand


class ValidateCommand(TrainedModelCommand):
    """Score a checkpoint's tasks on the validation split."""

    name = "validate"

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        super().add_arguments_to_parser(parser)
        parser.add_argument("--verbose", type=bool, default=True, help="Print the tasks' scores.")

    def execute(self) -> None:
        self.restore()
        self.trainer.validate(self.model, datamodule=self.datamodule, verbose=self.config.verbose)


def main(arguments: list[str]) -> None:
    """Run the command with these ``arguments``."""
    lightning_cli.run(ValidateCommand, arguments)
