"""`prepare runs`: continuous BOLD with BIDS events or the film that was shown."""

from collections.abc import Sequence
from pathlib import Path

from fmri_decode.errors import UserError, located
from fmri_decode.importers.bold import check_lag
from fmri_decode.importers.caption_file import read_caption_file
from fmri_decode.importers.captions import add_captions
from fmri_decode.importers.downloads import progress
from fmri_decode.importers.manifest import manifest_notes, read_manifest
from fmri_decode.importers.orientation import transposed_runs, transposition_notes
from fmri_decode.importers.run_files import RunFile, RunFiles
from fmri_decode.importers.run_rows import FILE_COLUMNS, check_rows, declared_splits, stretch_of
from fmri_decode.importers.run_splits import RunSplitter
from fmri_decode.importers.stretches import Stretch, stretch_names
from fmri_decode.store import Recording, create_store


def prepare_runs(
    manifest: Path,
    out: Path,
    *,
    captions: Path | None = None,
    lag: float = 4.0,
    flat_map: bool = False,
    seed: int = 0,
    overwrite: bool = False,
    whole: bool = False,
) -> None:
    """Import a manifest of runs. ``lag`` is the haemodynamic delay in seconds; ``seed`` draws the splits.

    ``captions`` is a file of further captions for the stimuli. With ``whole``, which is for cross-validation, every
    labelled scan goes to train and the unlabelled rows to test.
    """
    check_lag(lag)
    rows = read_manifest(manifest, ["run", "bold"], ["events", "video", "tr", "start", "stop"])
    check_rows(rows)
    declared = declared_splits(rows, whole)
    caption_file = read_caption_file(captions) if captions else None
    settings = {"importer": "runs", "manifest": manifest.name, "lag": lag, "flat_map": flat_map, "split_seed": seed}
    with create_store(out, settings, overwrite=overwrite) as writer:
        writer.work.add_sources(manifest, *(row.path(c) for row in rows for c in FILE_COLUMNS if row[c]))
        files = RunFiles(writer, lag, flat_map, transposed_runs(rows))
        runs, stretches = [], []
        for index, row in enumerate(progress(rows, "Importing", "run")):
            with located(row):
                runs.append(files.read(row))
                stretches.append(stretch_of(index, runs[-1], declared[index] or "train"))
        shots = files.shots
        caption_notes = add_captions(writer, caption_file, shots.namings, shots.stand_ins) if caption_file else []
        splitter = RunSplitter(files, runs, declared)
        stretches = splitter.unsplit(stretches) if whole else splitter.split(stretches, seed)
        writer.recordings = _add_stretches(files, runs, stretches)
        writer.notes = manifest_notes(rows, are_drawn=not whole) + transposition_notes(files.transposed, "time")
        writer.notes += splitter.notes + [f"{what}: {count}" for what, count in files.counts.items() if count]
        writer.notes += caption_notes


def _add_stretches(files: RunFiles, runs: Sequence[RunFile], stretches: Sequence[Stretch]) -> list[Recording]:
    divided_videos = {runs[stretch.index].video for stretch in stretches if not stretch.is_whole} - {None}
    recordings: dict[tuple[str, str], Recording] = {}
    for stretch, name in zip(progress(stretches, "Cleaning", "run"), stretch_names(stretches), strict=True):
        run = runs[stretch.index]
        with located(run.row):
            if (stretch.subject, name) in recordings:
                raise UserError(f"a stretch and another run would both be named {name!r}. Rename that run.")
            recordings[stretch.subject, name] = files.add(run, stretch, name, run.video in divided_videos)
    return list(recordings.values())
