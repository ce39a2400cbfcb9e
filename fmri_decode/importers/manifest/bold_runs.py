"""This module reads runs' raw scans. Each file is read once, and waits in the work folder until it is cleaned."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fmri_decode.errors import UserError, located
from fmri_decode.importers.manifest.orientation import ArrayFile, array_file
from fmri_decode.importers.manifest.plausible import check_columns, check_scan_sizes
from fmri_decode.importers.manifest.run_options import RunOptions
from fmri_decode.io.bids_names import confounds_beside
from fmri_decode.io.hashing import part_key
from fmri_decode.io.scans.masks import Mask
from fmri_decode.io.scans.matrices import array_in
from fmri_decode.io.scans.surfaces import hemisphere_files
from fmri_decode.io.scans.volumes import Series
from fmri_decode.io.table import Row
from fmri_decode.preprocessing.confounds import DEFAULT_STRATEGY, Confounds, read_confounds
from fmri_decode.preprocessing.nuisance import Nuisance, faulty_scans
from fmri_decode.preprocessing.timing import Sidecar, Timing
from fmri_decode.splitting.audit.copies import copied_scans, group_means, runs_to_compare
from fmri_decode.store import RunLog, StoreWriter, content_key
from fmri_decode.store.work import Arrays

MAX_SCANS = 50_000
MAX_VALUES = 2_000_000_000
MAX_LOGGED_CONFOUNDS = 36


@dataclass(frozen=True)
class _RawScans:
    """This describes the raw scans of a run's ``files`` under one mask. ``step`` names them in the work folder.

    ``signal`` is the hash of those values. The rest has an entry for each scan.
    """

    files: list[Path]
    step: list
    header_tr: float | None
    signal: int
    scan_keys: list[int]
    faulty: dict[str, np.ndarray]
    mean_signal: list[float]


@dataclass(frozen=True)
class BoldRun:
    """A BOLD run is the whole file that a ``row`` names, with its timing and what must be taken out of it."""

    row: Row
    file: ArrayFile
    bold: _RawScans
    timing: Timing
    nuisance: Nuisance
    log: RunLog

    @property
    def n_scans(self) -> int:
        """Return the number of raw scans in the file."""
        return self.nuisance.n_scans

    @property
    def seconds(self) -> float:
        """Return the run's duration in seconds."""
        return self.n_scans * self.timing.tr


class BoldRuns:
    """This reads the runs of ``rows``, and tallies in ``counts`` what the import's notes will report.

    ``masks`` are by subject, for rows that name none. ``strategy`` is the one by which confounds are removed.
    """

    def __init__(
        self,
        writer: StoreWriter,
        rows: Sequence[Row],
        options: RunOptions,
        masks: Mapping[str, Mask],
        transposed: set[ArrayFile],
        counts: Counter[str],
    ) -> None:
        self.writer, self.counts = writer, counts
        self.strategy = options.confounds or (DEFAULT_STRATEGY if any(row["confounds"] for row in rows) else "none")
        self._options, self._masks, self._transposed = options, masks, transposed
        self._confound_files = {str(row): self._confound_file(row) for row in rows}
        self._runs: dict[Hashable, BoldRun] = {}
        self._bolds: dict[tuple[str, ArrayFile, str], _RawScans] = {}
        self._means: list[tuple[np.ndarray, float]] = []
        self.copies: list[tuple[Path, Path]] = []
        """Each file that holds a processed copy of another's scans, and that other."""
        self._subjects: set[str] = set()
        self._starts: set[tuple[int, str]] = set()
        self._in_memory: tuple[_RawScans, np.ndarray] | None = None

    def read(self, row: Row) -> BoldRun:
        """Read a row's file, sidecars and confounds, unless an earlier row has named them."""
        file = array_file(row, "bold")
        if (masked := (row["subject"], file, row["mask"])) not in self._bolds:
            self._bolds[masked] = self._read_bold(row, file in self._transposed)
        bold = self._bolds[masked]
        self.counts["runs that repeat an earlier row's recording"] += (bold.signal, row["start"]) in self._starts
        self._starts.add((bold.signal, row["start"]))
        if (key := (masked, row["tr"], row["confounds"])) not in self._runs:
            timing = self._timing(row, bold)
            nuisance = self._nuisance(row, bold, timing)
            self._runs[key] = BoldRun(row, file, bold, timing, nuisance, self._log(row, bold, timing, nuisance))
        first = self._runs[key]
        return BoldRun(row, file, bold, first.timing, first.nuisance, first.log)

    def values(self, run: BoldRun) -> np.ndarray:
        """Return the raw (n_scans, n_voxels) values that `read` left in the work folder."""
        bold = run.bold

        def changed() -> Arrays:
            raise UserError(f"{bold.files[0]} changed during the import. Run the command again.")

        if self._in_memory is None or self._in_memory[0] is not bold:
            self._in_memory = None
            self._in_memory = bold, self.writer.work.once(bold.files, bold.step, changed)["bold"]
        return self._in_memory[1]

    def _read_bold(self, row: Row, transposed: bool) -> _RawScans:
        path, array = array_in(row, "bold")
        mask = Mask.read(row.path("mask")) if row["mask"] else self._masks.get(row["subject"])
        series = Series(path, mask, flat_map=self._options.flat_map, array=array, transposed=transposed)
        if series.n_rows > MAX_SCANS or series.n_rows * len(series.voxels.indices) > MAX_VALUES:
            raise UserError(
                f"{series.path} has {series.n_rows:,} scans of {len(series.voxels.indices):,} voxels; a run "
                f"may have {MAX_SCANS:,} scans and {MAX_VALUES:,} values. Split it, or give a smaller mask."
            )
        with located(path):
            self.writer.add_subject(row["subject"], series.voxels)
        if row["subject"] not in self._subjects and (volume := series.first_volume()) is not None:
            self.writer.add_background(row["subject"], volume)
        self._subjects.add(row["subject"])
        files, step = hemisphere_files(path), ["raw", series.voxels.key, array, transposed]
        self.counts["runs that were read from a pair of hemispheres"] += len(files) > 1
        is_lone_hemisphere = path.suffix == ".gii" and len(files) == 1
        self.counts["GIFTI runs with one file, and no other hemisphere beside it"] += is_lone_hemisphere
        values = self.writer.work.once(files, step, lambda: {"bold": series.read()})["bold"]
        if series.is_plain_array:
            check_columns(values, path)
        check_scan_sizes(values, path)
        signal, hashes = content_key(values), [content_key(scan) for scan in values]
        means = [float(f"{scan[np.isfinite(scan)].sum(dtype=float) / len(scan):.6g}") for scan in values]
        keys = _distinct_scan_keys(signal, hashes)
        bold = _RawScans(files, step, series.file.header_tr, signal, keys, faulty_scans(values), means)
        if not self._options.true_repeats:
            tr = self._sidecar(row).timing(path, row.number("tr") if row["tr"] else None, bold.header_tr).tr
            self._share_keys_with_originals(bold, row["subject"], group_means(values), tr)
        return bold

    def _share_keys_with_originals(self, bold: _RawScans, subject: str, means: np.ndarray, tr: float) -> None:
        """Give the scans that are processed copies of an earlier run's the keys that those have."""
        earlier = list(self._bolds.values())
        compared = runs_to_compare([name for name, _, _ in self._bolds], [own for own, _ in self._means], subject)
        own_keys, is_exact = set(bold.scan_keys), dict[int, bool]()
        for scan, number, original_scan in copied_scans(means, tr, [self._means[index] for index in compared]):
            original = earlier[compared[number]]
            if number not in is_exact:
                is_exact[number] = not own_keys.isdisjoint(original.scan_keys)
                self.copies += [(bold.files[0], original.files[0])] if original.signal != bold.signal else []
            # Scans that are the very same keep their keys, which tell their offset exactly.
            if not is_exact[number]:
                bold.scan_keys[scan] = original.scan_keys[original_scan]
        self._means.append((means.astype(np.float32), tr))

    def _sidecar(self, row: Row) -> Sidecar:
        return Sidecar.of(array_in(row, "bold")[0], Path(row["raw"]) if row["raw"] else None)

    def _timing(self, row: Row, bold: _RawScans) -> Timing:
        path, sidecar = array_in(row, "bold")[0], self._sidecar(row)
        self.writer.work.add_sources(*sidecar.files)
        timing = sidecar.timing(path, row.number("tr") if row["tr"] else None, bold.header_tr)
        source = "tr column" if row["tr"] else "sidecar"
        for place, tr in (("header", bold.header_tr), ("sidecar", sidecar.tr)):
            is_overridden = abs((tr or timing.tr) - timing.tr) > 1e-3
            self.counts[f"runs whose {source} overrode a different TR in the {place}"] += is_overridden
        has_start_time = bool(timing.start_time)
        self.counts[f"runs whose sidecar's StartTime of {timing.start_time:g} s was allowed for"] += has_start_time
        return timing

    def _confound_file(self, row: Row) -> Path | None:
        """Settle a row's confounds before any scan is read."""
        with located(row):
            bold = array_in(row, "bold")[0]
            if self._options.confounds == "none":
                return None
            if self.strategy.startswith("ica_aroma") and "aroma" not in bold.name.lower():
                raise UserError("--confounds ica_aroma is for fMRIPrep's `desc-smoothAROMAnonaggr` runs. Give those.")
            if row["confounds"]:
                return row.path("confounds")
            beside = confounds_beside(bold)
            if self.strategy == "none":
                self.counts["runs whose confounds lie beside them unused (pass --confounds motion)"] += bool(beside)
                return None
            if not beside:
                raise UserError(
                    f"--confounds is {self.strategy}, but this run has no confounds. Name them in a manifest's column "
                    "`confounds`, put fMRIPrep's table beside the run, or clean all runs alike with --confounds none."
                )
            return beside

    def _nuisance(self, row: Row, bold: _RawScans, timing: Timing) -> Nuisance:
        confounds = None
        if path := self._confound_files[str(row)]:
            self.writer.work.add_sources(path)
            confounds = read_confounds(path, self.strategy, len(bold.scan_keys))
        nuisance = Nuisance.of(bold.faulty, timing.tr, confounds, high_pass=self.strategy != "none")
        for reason, marks in nuisance.left_out.items():
            self.counts[f"scans left out as {reason}"] += int(marks.sum())
        return nuisance

    def _log(self, row: Row, bold: _RawScans, timing: Timing, nuisance: Nuisance) -> RunLog:
        confounds = nuisance.confounds
        log = RunLog(
            subject=row["subject"],
            run=row["run"],
            file=bold.files[0].name,
            tr=timing.tr,
            start_time=timing.start_time,
            mean_signal=bold.mean_signal,
            displacement=confounds.displacement.round(3).tolist() if confounds else [],
            left_out={reason: np.flatnonzero(marks).tolist() for reason, marks in nuisance.left_out.items()},
            confounds=confounds.names if confounds else [],
            movement=self._movement(row, confounds, len(bold.scan_keys)),
        )
        self.writer.run_logs.append(log)
        return log

    def _movement(self, row: Row, confounds: Confounds | None, n_scans: int) -> list[list[float]]:
        """Keep the first confounds, of which every strategy's are the motion, even where none are removed."""
        if confounds is None and row["confounds"]:
            with suppress(UserError):  # `--confounds none` is also the way past a table that cannot be read
                confounds = read_confounds(row.path("confounds"), DEFAULT_STRATEGY, n_scans)
        values = confounds.regressors[:, :MAX_LOGGED_CONFOUNDS].tolist() if confounds else []
        return [[float(f"{value:.6g}") for value in scan] for scan in values]


def _distinct_scan_keys(signal: int, scan_hashes: Sequence[int]) -> list[int]:
    """Give each scan of a run a key of its own: its hash or, where that repeats, its place in the ``signal``."""
    counts = Counter(scan_hashes)
    # Where most scans repeat, the run is a noise-free simulation, and even the others may recur in another run.
    is_noisy = 2 * len(counts) > len(scan_hashes)
    return [key if is_noisy and counts[key] == 1 else part_key(signal, scan) for scan, key in enumerate(scan_hashes)]
