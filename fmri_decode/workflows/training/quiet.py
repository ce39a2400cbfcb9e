"""This module silences Lightning's advertisements, and its advice on things that are deliberate here."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

EXPECTED_WARNINGS = (
    ".*does not have many workers",
    ".*LightningCLI's args parameter",
    ".*your dataloader is not resumable",
    ".*It is recommended to use `self.log",
    ".*it is recommended to use `Trainer\\(devices=1",
    ".*`LightningModule.configure_optimizers` returned `None`",
    ".*is smaller than the logging interval",
    ".*The `srun` command is available",
    ".*LeafSpec",
    ".*`max_epochs` was not set",
    ".*You have overridden `on_after_batch_transfer`",
    ".*is not supported by the model summary",
    "(?s).*(JsonargparseDeprecationWarning|will be removed in v5.0.0)",
)


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Ignore the `EXPECTED_WARNINGS` inside the block."""
    logging.getLogger("lightning.pytorch.utilities.rank_zero").addFilter(_is_worth_showing)
    with warnings.catch_warnings():
        for message in EXPECTED_WARNINGS:
            warnings.filterwarnings("ignore", message)
        yield


def _is_worth_showing(record: logging.LogRecord) -> bool:
    # A closed-form fit has no epochs to speak of, and a network's bar has shown its own.
    return not any(words in record.getMessage() for words in ("Tip:", "stopped: `max_epochs="))
