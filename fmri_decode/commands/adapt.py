"""`decode-cli adapt` adds new subjects to a trained model, and leaves it as it was for the others."""

from fmri_decode.workflows.fit import FitCommand
from fmri_decode.workflows.training import adapting, lightning_cli

HELP = f"""usage: {adapting.USAGE}

options:
  --ckpt_path CKPT       the trained model
  --data.store STORE     its subjects that the model lacks are added
  --data.subjects NAMES  add only these
  --lora_rank N          also train adapters on the shared layers

It also takes the options for the data, the trainer and the optimiser that `decode-cli fit --help` lists."""


class AdaptCommand(FitCommand):
    """Fit the new subjects alone. It differs from `fit` only in the config that `resolve` gives it."""

    name = "adapt"


def main(arguments: list[str]) -> None:
    """Run the command with these ``arguments``."""
    if "-h" in arguments or "--help" in arguments:
        print(HELP)
    else:
        lightning_cli.run(AdaptCommand, arguments)
