"""`decode-cli fit` trains a model from the start, from another's weights, or from where a fit stopped."""

from fmri_decode.workflows.fit import FitCommand
from fmri_decode.workflows.training import lightning_cli


def main(arguments: list[str]) -> None:
    """Run the command with these ``arguments``."""
    lightning_cli.run(FitCommand, arguments)
