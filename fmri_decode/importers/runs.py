"""`prepare runs`: continuous BOLD with BIDS events or the film that was shown."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path

import numpy as np

from fmri_decode.errors import UserError, located
from fmri_decode.files import file_digest
from fmri_decode.importers.bold import check_lag, clean_run, signal_keys
from fmri_decode.importers.downloads import progress
from fmri_decode.importers.events import JITTER_SECONDS, Event, Span, read_events, tile_run
from fmri_decode.importers.films import film_shots, listed_shots
from fmri_decode.importers.manifest import declared_split, manifest_notes, read_manifest
from fmri_decode.importers.splits import Candidate, assign_splits
from fmri_decode.importers.stimuli import StimulusFiles
from fmri_decode.importers.table import Row
from fmri_decode.importers.volumes import Series
from fmri_decode.store import BLANK, Recording, Shot, Stimulus, StoreWriter, content_key, create_store
from fmri_decode.store.work import Arrays

FILE_COLUMNS = ("bold", "events", "mask", "video")
TR_RANGE = (0.05, 30.0)
MAX_SCANS = 50_000
MAX_VALUES = 2_000_000_000


def prepare_runs(
    manifest: Path, out: Path, *, lag: float = 4.0, flat_map: bool = False, seed: int = 0, overwrite: bool = False
) -> None:
    """Import a manifest of runs. ``lag`` is the haemodynamic delay in seconds; ``seed`` draws the splits."""
    check_lag(lag)
    rows = read_manifest(manifest, ["run", "bold"], ["events", "video", "tr"])
    _check_rows(rows)
    settings = {"importer": "runs", "manifest": manifest.name, "lag": lag, "flat_map": flat_map, "split_seed": seed}
    with create_store(out, settings, overwrite=overwrite) as writer:
        writer.work.add_sources(manifest, *(row.path(c) for row in rows for c in FILE_COLUMNS if row[c]))
        importer = _RunImporter(writer, lag, flat_map)
        imported = []
        for row in progress(rows, "Importing", "run"):
            with located(row):
                imported.append(importer.add(row))
        splits = assign_splits([candidate for _, candidate in imported], seed)
        writer.recordings = [replace(r, split=split) for (r, _), split in zip(imported, splits, strict=True)]
        writer.notes = manifest_notes(rows) + [f"{what}: {count}" for what, count in importer.counts.items() if count]


def _check_rows(rows: list[Row]) -> None:
    """Find what is wrong in the manifest itself before any scan is read."""
    seen: dict[tuple[str, str], Row] = {}
    for row in rows:
        with located(row):
            first = seen.setdefault((row["subject"], row["run"].casefold()), row)
            if first is not row:
                raise UserError(
                    f"subject {row['subject']!r} already has a run {row['run']!r}, on line {first.line}. "
                    "Give each run its own name."
                )
            for column in FILE_COLUMNS:
                if row[column]:
                    row.path(column)
            declared_split(row, labelled=bool(row["events"] or row["video"]))


class _RunImporter:
    def __init__(self, writer: StoreWriter, lag: float, flat_map: bool) -> None:
        self.writer, self.lag, self.flat_map = writer, lag, flat_map
        self.counts: Counter[str] = Counter()
        self._signals: set[int] = set()
        self._files = StimulusFiles(writer)
        self._stimuli: dict[tuple[str, int | None, int | None], int] = {}

    def add(self, row: Row) -> tuple[Recording, Candidate]:
        series = Series(row.path("bold"), row.path("mask") if row["mask"] else None, flat_map=self.flat_map)
        if series.n_rows > MAX_SCANS or series.n_rows * len(series.voxels.indices) > MAX_VALUES:
            raise UserError(
                f"{series.path} has {series.n_rows:,} scans of {len(series.voxels.indices):,} voxels; a run "
                f"may have {MAX_SCANS:,} scans and {MAX_VALUES:,} values. Split it, or give a smaller mask."
            )
        tr = self._tr(row, series)
        events = read_events(row.path("events"), series.n_rows * tr) if row["events"] else None
        with located(series.path):
            self.writer.add_subject(row["subject"], series.voxels)
        step = [series.voxels.key, tr, self.lag]
        found = self.writer.work.once([series.path], step, lambda: self._clean(series, tr))
        scans, signal = found["scans"], found["signal"].tolist()
        self.counts["voxels set to 0 because they were constant or NaN, summed over runs"] += int(found["n_dead"])
        self.counts["runs that repeat an earlier row's recording"] += signal[0] in self._signals
        self._signals.add(signal[0])
        keys = dict.fromkeys(signal, f"the recording {row['bold']}, or a part of it,")
        if row["video"]:
            keys[content_key(file_digest(row.path("video")))] = f"the video {row['video']}"
        shots: tuple[Shot, ...] = ()
        if events is not None or row["video"]:
            spans = self._film_spans(row, series.n_rows * tr) if events is None else self._spans(row, events, keys)
            shots = tile_run(spans, len(scans), tr)
            self._check_shots(row, spans, shots, series.n_rows * tr)
        start = self.writer.add_scans(row["subject"], scans)
        recording = Recording(row["subject"], row["run"], "test", start, len(scans), tr, shots, tuple(keys))
        # Under another mask the values differ, but the file is the same recording.
        exclusive: dict[Hashable, str] = {series.path.resolve(): f"the recording {row['bold']}"}
        exclusive.update(keys.items())
        return recording, Candidate(row["subject"], row["run"], declared_split(row, bool(shots)), exclusive, str(row))

    def _clean(self, series: Series, tr: float) -> Arrays:
        bold = series.read()
        with located(series.path):
            scans, n_dead = clean_run(bold, tr, self.lag)
        return {"scans": scans, "n_dead": np.array(n_dead), "signal": np.array(signal_keys(bold))}

    def _check_shots(self, row: Row, spans: list[Span], shots: tuple[Shot, ...], run_seconds: float) -> None:
        shown = [shot for shot in shots if shot.stimulus != BLANK]
        if not any(shot.n_scans for shot in shown):
            raise UserError(
                f"no event in {row['events'] or row['video']} covers most of a scan. List what was shown, with its "
                "duration in seconds; to leave the run unlabelled, name no events file."
            )
        ends = [end for _, end, _ in spans]
        counts = self.counts
        counts["shots too short to own a scan"] += sum(not shot.n_scans for shot in shown)
        counts["events cut short at the end of their run"] += sum(end > run_seconds + JITTER_SECONDS for end in ends)
        counts["runs whose second half is all blank (is the TR right, and the array time x voxels?)"] += (
            max(ends) < run_seconds / 2
        )

    def _tr(self, row: Row, series: Series) -> float:
        tr = row.number("tr") if row["tr"] else series.header_tr
        if tr is None:
            raise UserError(f"{series.path} does not record its TR. Add a tr column, in seconds.")
        if not TR_RANGE[0] <= tr <= TR_RANGE[1]:
            source = "the tr column" if row["tr"] else f"the header of {series.path}"
            hint = ", which looks like milliseconds" if tr > TR_RANGE[1] else ""
            raise UserError(
                f"{source} gives a TR of {tr:g} s{hint}. Give the TR in a tr column, in seconds "
                f"({TR_RANGE[0]:g} to {TR_RANGE[1]:g})."
            )
        self.counts["runs whose tr column overrode a different TR in the header"] += (
            abs((series.header_tr or tr) - tr) > 1e-3
        )
        return tr

    def _film_spans(self, row: Row, run_seconds: float) -> list[Span]:
        shots = [shot for shot in film_shots(self.writer, row.path("video")) if shot.onset < run_seconds]
        return [(s.onset, s.end, self._stimulus(f"{row['video']}@{s.onset:g}", "", s.picture, s.motion)) for s in shots]

    def _spans(self, row: Row, events: list[Event], keys: dict[int, str]) -> list[Span]:
        """Adds the pictures and clips that the events show to ``keys``."""
        times = [(event.onset, event.end) for event in events]
        shots = listed_shots(self.writer, row.path("video"), times) if row["video"] else [None] * len(events)
        spans = []
        for event, shot in zip(events, shots, strict=True):
            picture, motion, name = None, None, event.caption
            if event.row["stim_file"]:
                # BIDS keeps stimuli in a folder at the root of the data set.
                folders = [row.file.parent, *(p / "stimuli" for p in event.row.file.absolute().parents)]
                with located(event.row):
                    picture, key = self._files.add(event.row.path("stim_file", also_in=folders))
                name = event.row["stim_file"]
                keys[key] = f"the stimulus {name}"
            elif shot:
                picture, motion, name = shot.picture, shot.motion, f"{row['video']}@{event.onset:g}"
            self.counts["events with no caption or trial_type"] += not event.caption
            spans.append((event.onset, event.end, self._stimulus(name, event.caption, picture, motion)))
        return spans

    def _stimulus(self, name: str, caption: str, picture: int | None, motion: int | None) -> int:
        if (content := (caption, picture, motion)) not in self._stimuli:
            self._stimuli[content] = len(self.writer.stimuli)
            self.writer.stimuli.append(Stimulus(name, (caption,) if caption else (), picture, (), motion))
        return self._stimuli[content]
