"""This module defines the options that `prepare runs` and `prepare bids` share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from fmri_decode.errors import UserError
from fmri_decode.importers.events.files import EventOptions
from fmri_decode.importers.events.row_filter import RowFilter
from fmri_decode.preprocessing.cleaning import check_lag
from fmri_decode.preprocessing.confounds import check_strategy


@dataclass(frozen=True)
class RunOptions:
    """This holds the options of an import of runs, which docs/data.md describes. ``kind`` is `--as`.

    A store that is only ``for_folds`` gets no hold-out.
    """

    captions: Path | None = None
    stimuli: Path | None = None
    stimulus_column: str | None = None
    caption_column: str | None = None
    blank: Sequence[str] = ()
    keep: Sequence[str] = ()
    test: Sequence[str] = ()
    confounds: str | None = None
    kind: Literal["auto", "runs", "trials"] = "auto"
    lag: float = 4.0
    true_repeats: bool = False
    cross_decode: bool = False
    flat_map: bool = False
    seed: int = 0
    overwrite: bool = False
    for_folds: bool = False

    def __post_init__(self) -> None:
        check_lag(self.lag)
        check_strategy(self.confounds)
        if self.stimuli and not self.stimuli.is_dir():
            raise UserError(f"--stimuli {self.stimuli} is no folder. Check the path.")

    @property
    def events(self) -> EventOptions:
        """Gather the options that say how events files are read."""
        keep, test = RowFilter.parse("--keep", self.keep), RowFilter.parse("--test", self.test)
        return EventOptions(self.stimulus_column, self.caption_column, keep, test, bool(self.captions), self.blank)

    @property
    def settings(self) -> dict[str, Any]:
        """Return the options that the store records."""
        optional = ("stimulus_column", "caption_column", "blank", "keep", "test", "true_repeats", "cross_decode")
        given = {name: getattr(self, name) for name in optional if getattr(self, name)}
        return {"lag": self.lag, "flat_map": self.flat_map, "split_seed": self.seed} | given
