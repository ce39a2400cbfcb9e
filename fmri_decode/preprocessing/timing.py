"""This module works out when a run's scans were taken, from its sidecars and its header."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fmri_decode.errors import UserError
from fmri_decode.io.bids_names import inherited_files, raw_place
from fmri_decode.io.table import read_json

TR_RANGE = (0.05, 30.0)


@dataclass(frozen=True)
class Timing:
    """A timing says that scan i shows the brain at ``start_time + i * tr`` seconds on the events' clock."""

    tr: float
    start_time: float = 0.0


@dataclass(frozen=True)
class Sidecar:
    """This holds the timing that a run's JSON ``files`` give, in seconds."""

    files: tuple[Path, ...] = ()
    tr: float | None = None
    start_time: float = 0.0

    @classmethod
    def of(cls, bold: Path, raw: Path | None = None) -> "Sidecar":
        """Read the sidecars of a run. Those of the ``raw`` run that it was made from fill in what they lack."""
        files = [file for path in (raw or raw_place(bold), bold) if path for file in _sidecar_files(path)]
        fields: dict[str, Any] = {}
        for file in files:
            content = read_json(file, "Mend the sidecar, which gives the run's timing.", allow_list=True)
            for key in ("RepetitionTime", "StartTime", "VolumeTiming"):
                if isinstance(content, dict) and content.get(key) not in (None, "n/a"):
                    fields[key] = content[key] if key == "VolumeTiming" else _seconds(file, key, content[key])
        if "VolumeTiming" in fields and "RepetitionTime" not in fields:
            raise UserError(f"{files[-1]} has VolumeTiming, but only evenly spaced scans can be read. Resample them.")
        return cls(tuple(files), fields.get("RepetitionTime"), fields.get("StartTime", 0.0))

    def timing(self, bold: Path, given_tr: float | None, header_tr: float | None) -> Timing:
        """Settle the TR. One that the user gives outranks the sidecar's, and the sidecar's outranks the header's."""
        sources = {"the tr column": given_tr, f"the sidecar of {bold}": self.tr, f"the header of {bold}": header_tr}
        for source, tr in sources.items():
            if tr is None:
                continue
            if not TR_RANGE[0] <= tr <= TR_RANGE[1]:
                hint = ", which looks like milliseconds" if tr > TR_RANGE[1] else ""
                raise UserError(
                    f"{source} gives a TR of {tr:g} s{hint}. Give "
                    f"the TR in seconds ({TR_RANGE[0]:g} to {TR_RANGE[1]:g}), in a tr column or a sidecar."
                )
            if abs(self.start_time) > tr:
                raise UserError(
                    f"the sidecar of {bold} has a StartTime of {self.start_time:g}, which is more than a scan of "
                    f"{tr:g} s. Give the seconds to which the slices' timing was corrected."
                )
            return Timing(tr, self.start_time)
        raise UserError(f"{bold} does not record its TR. Add a tr column or a sidecar's RepetitionTime, in seconds.")


def _sidecar_files(bold: Path) -> list[Path]:
    stem = bold.name.removesuffix(".gz").rpartition(".")[0].removesuffix(".dtseries").removesuffix(".func")
    # fMRIPrep has named a CIFTI's sidecar both with and without the `.dtseries`.
    beside = [bold.with_name(f"{stem}{ending}") for ending in (".dtseries.json", ".json")]
    inherited = [file for file in inherited_files(bold, "bold.json") if file.name != beside[-1].name]
    return inherited + [file for file in beside if file.is_symlink() or file.is_file()]


def _seconds(file: Path, key: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError) as error:
        raise UserError(f"{file}: {key} is {value!r}. Write one number of seconds.") from error
