"""`decode-cli predict` writes what a model decodes from the test split into a folder."""

from fmri_decode.workflows.predict import PredictCommand
from fmri_decode.workflows.training import lightning_cli


def main(arguments: list[str]) -> None:
    """Run the command with these ``arguments``."""
    lightning_cli.run(PredictCommand, arguments)
