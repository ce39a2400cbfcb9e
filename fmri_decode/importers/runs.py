"""`prepare runs`: continuous BOLD with BIDS events."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from fmri_decode.errors import UserError, located
from fmri_decode.files import file_digest
from fmri_decode.importers.bold import clean_run, signal_keys
from fmri_decode.importers.events import JITTER_SECONDS, Event, read_events, tile_run
from fmri_decode.importers.manifest import declared_split, manifest_notes, read_manifest
from fmri_decode.importers.media import keyframes
from fmri_decode.importers.splits import Candidate, assign_splits
from fmri_decode.importers.stimuli import StimulusFiles
from fmri_decode.importers.table import Row
from fmri_decode.importers.volumes import Series
from fmri_decode.store import BLANK, Recording, Stimulus, StoreWriter, content_key, create_store

TR_RANGE = (0.05, 30.0)
MAX_LAG = 30.0
MAX_SCANS = 50_000
MAX_VALUES = 2_000_000_000


def prepare_runs(manifest: Path, out: Path, *, lag: float = 4.0, seed: int = 0, overwrite: bool = False) -> None:
    """Import a manifest of runs. ``lag`` is the haemodynamic delay in seconds; ``seed`` draws the splits."""
    if not 0 <= lag <= MAX_LAG:
        raise UserError(f"--lag is {lag:g}. Give it in seconds, from 0 to {MAX_LAG:g}.")
    rows = read_manifest(manifest, ["run", "bold"], ["events", "video", "tr"])
    _check_rows(rows)
    settings = {"importer": "runs", "manifest": manifest.name, "lag": lag, "split_seed": seed}
    with create_store(out, settings, overwrite=overwrite) as writer:
        importer = _RunImporter(writer, lag)
        imported = []
        for row in tqdm(rows, desc="Importing", unit="run", disable=None):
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
            for column in ("bold", "events", "mask", "video"):
                if row[column]:
                    row.path(column)
            if row["video"] and not row["events"]:
                raise UserError("a video needs an events file that lists its shots. Add one.")
            declared_split(row, labelled=bool(row["events"]))


class _RunImporter:
    def __init__(self, writer: StoreWriter, lag: float) -> None:
        self.writer = writer
        self.lag = lag
        self.counts: Counter[str] = Counter()
        self._signals: set[int] = set()
        self._files = StimulusFiles(writer)
        self._stimuli: dict[tuple[str, int | None], int] = {}

    def add(self, row: Row) -> tuple[Recording, Candidate]:
        series = Series(row.path("bold"), row.path("mask") if row["mask"] else None)
        if series.n_rows > MAX_SCANS or series.n_rows * len(series.voxels.indices) > MAX_VALUES:
            raise UserError(
                f"{series.path} has {series.n_rows:,} scans of {len(series.voxels.indices):,} voxels; a run "
                f"may have {MAX_SCANS:,} scans and {MAX_VALUES:,} values. Split it, or give a smaller mask."
            )
        tr = self._tr(row, series)
        events = read_events(row.path("events"), series.n_rows * tr) if row["events"] else None
        bold = series.read()
        with located(series.path):
            self.writer.add_subject(row["subject"], series.voxels)
            scans, n_dead = clean_run(bold, tr, self.lag)
        self.counts["voxels set to 0 because they were constant or NaN, summed over runs"] += n_dead
        keys = dict.fromkeys(signal_keys(bold), f"the recording {row['bold']}, or a part of it,")
        self.counts["runs that repeat an earlier row's recording"] += (whole := next(iter(keys))) in self._signals
        self._signals.add(whole)
        start = self.writer.add_scans(row["subject"], scans)
        recording = Recording(row["subject"], row["run"], "test", start, len(scans), tr)
        if events is not None:
            shots = tile_run(self._spans(row, events, keys), len(scans), tr)
            if not any(shot.n_scans for shot in shots if shot.stimulus != BLANK):
                raise UserError(
                    f"no event in {row['events']} covers most of a scan of {tr:g} s. List what was shown, with its "
                    "duration in seconds; to leave the run unlabelled, name no events file."
                )
            recording = replace(recording, shots=shots)
            self.counts[
                "runs whose events end in their first half (is the TR right, and the array time x voxels?)"
            ] += events[-1].end < len(scans) * tr / 2
            self.counts["events cut short at the end of their run"] += sum(
                event.end > series.n_rows * tr + JITTER_SECONDS for event in events
            )
            self.counts["shots too short to own a scan"] += sum(
                not shot.n_scans and shot.stimulus != BLANK for shot in shots
            )
        # Under another mask the values differ, but the file is the same recording.
        exclusive: dict[Hashable, str] = {series.path.resolve(): f"the recording {row['bold']}"}
        exclusive.update(keys.items())
        split = declared_split(row, labelled=events is not None)
        return replace(recording, keys=tuple(keys)), Candidate(row["subject"], row["run"], split, exclusive, str(row))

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

    def _spans(self, row: Row, events: list[Event], keys: dict[int, str]) -> list[tuple[float, float, int]]:
        """(onset, end, stimulus) of each event. Adds the pictures and clips that they show to ``keys``."""
        frames = []
        if row["video"]:
            frames = keyframes(row.path("video"), [max(0, (e.onset + e.end) / 2) for e in events])
            keys[content_key(file_digest(row.path("video")))] = f"the video {row['video']}"
        spans = []
        for index, event in enumerate(events):
            picture, name = None, event.caption
            if event.row["stim_file"]:
                # BIDS keeps stimuli in a folder at the root of the data set.
                folders = [row.file.parent, *(p / "stimuli" for p in event.row.file.absolute().parents)]
                with located(event.row):
                    picture, key = self._files.add(event.row.path("stim_file", also_in=folders))
                name = event.row["stim_file"]
                keys[key] = f"the stimulus {name}"
            elif frames:
                picture, name = self.writer.add_picture(frames[index]), f"{row['video']}@{event.onset:g}"
            self.counts["events with no caption or trial_type"] += not event.caption
            spans.append((event.onset, event.end, self._stimulus(name, event.caption, picture)))
        return spans

    def _stimulus(self, name: str, caption: str, picture: int | None) -> int:
        if (caption, picture) not in self._stimuli:
            self._stimuli[caption, picture] = len(self.writer.stimuli)
            self.writer.stimuli.append(Stimulus(name, (caption,) if caption else (), picture))
        return self._stimuli[caption, picture]
