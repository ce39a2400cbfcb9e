"""`decode-cli test` decodes the test split into a scratch folder, and prints its scores."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lightning.pytorch.cli import LightningArgumentParser

from fmri_decode import registry
from fmri_decode.configs.metrics import METRICS_HELP, TEST_METRICS, metric_specs
from fmri_decode.distributed import collectives
from fmri_decode.evaluation.report.terminal import describe
from fmri_decode.evaluation.results import score_folder
from fmri_decode.evaluation.scoring import complete_metrics
from fmri_decode.workflows.training import lightning_cli
from fmri_decode.workflows.training.predictor import Predictor
from fmri_decode.workflows.training.trained_model import TrainedModelCommand


class TestCommand(TrainedModelCommand):
    """Score a checkpoint on the test split, writing nothing."""

    name = "test"

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        super().add_arguments_to_parser(parser)
        parser.add_argument("--verbose", type=bool, default=True, help="Print the tasks' scores.")
        parser.add_argument("--metrics", nargs="+", default=TEST_METRICS, help=METRICS_HELP)

    def execute(self) -> None:
        model, data = self.model, self.datamodule
        metrics = complete_metrics(metric_specs(self.config.metrics))
        self.restore()
        self.trainer.test(model, datamodule=data, verbose=self.config.verbose)
        render = any(registry.lookup("metric", spec["name"]).reads_media for spec in metrics)
        # Several nodes share the working folder, and not the system's temporary one.
        with collectives.held_by_first(_scratch_folder("." if self.trainer.num_nodes > 1 else None)) as folder:
            Predictor(self.trainer, model, data, self.checkpoint).write(folder, None, render=render)
            collectives.on_first(lambda: print(describe(score_folder(folder, data.store, metrics).results)))


def main(arguments: list[str]) -> None:
    """Run the command with these ``arguments``."""
    lightning_cli.run(TestCommand, arguments)


@contextmanager
def _scratch_folder(inside: str | None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=".decode-cli-", dir=inside) as folder:
        yield Path(folder).resolve()
