"""This module finds the stimulus file that a cell of the events names."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from fmri_decode.errors import UserError, located, some_of
from fmri_decode.importers.events.timeline import Event
from fmri_decode.importers.manifest.run_options import RunOptions
from fmri_decode.importers.stimuli.names import StimulusName
from fmri_decode.io.datalad import require_content
from fmri_decode.io.files import file_digest
from fmri_decode.io.table import Row

MAX_FILES = 2_000_000

NamedFiles = dict[tuple[Path, str], Path]
"""This gives the file of each stimulus, by the folder of the events that name it and by its name there."""


def find_stimulus_files(runs: Sequence[tuple[Row, Sequence[Event]]], options: RunOptions) -> NamedFiles:
    """Find the files of all kept events, or of none where the stimuli can do without."""
    finder, files, missing = _StimulusFinder(options.stimuli), {}, {}
    for run, events in runs:
        for event in events:
            place = (event.row.file.parent, event.stimulus)
            if event.is_kept and event.stimulus and place not in files and place not in missing:
                with located(event.row):
                    path = finder.find(event.stimulus, event.row.file.parent, run.file.parent)
                if path:
                    files[place] = path
                else:
                    missing[place] = event
    require_content(files.values())
    _check_distinct(files)
    if not missing:
        return files
    lacking = list(missing.values())
    is_described = options.captions or all(event.is_described for event in lacking)
    are_file_names = any(StimulusName.of(event.stimulus).suffix for event in lacking)
    # A `stim_file` beside captions has always had to exist, and a mistyped folder should not pass for none.
    is_asked = options.stimulus_column or options.caption_column or options.captions
    may_lack = is_asked and (is_described or not are_file_names)
    if may_lack and not (files or options.stimuli):
        return {}
    names = list(dict.fromkeys(event.stimulus for event in lacking))
    where = f"under {options.stimuli}" if options.stimuli else "beside the events or in a `stimuli` folder"
    remedy = "leave their rows out with --keep" if files else "describe them with --captions FILE"
    raise UserError(
        f"{lacking[0].row}: the file of the stimulus {names[0]} does not exist {where}. {len(names)} are missing "
        f"({some_of(names)}). Give their folder with --stimuli, or {remedy}."
    )


def _check_distinct(files: NamedFiles) -> None:
    """Refuse cells such as `faces/1.png` and `houses/1.png` if both led to one file."""
    cells: dict[Path, str] = {}
    for (_, cell), path in files.items():
        earlier = cells.setdefault(path, cell)
        if not StimulusName.of(cell.lstrip("/\\")).fits(StimulusName.of(earlier.lstrip("/\\"))):
            raise UserError(f"{earlier!r} and {cell!r} would both be {path}. Give the folder above with --stimuli.")


class _StimulusFinder:
    """This looks for files in ``stimuli`` if that is given, and otherwise where studies keep them."""

    def __init__(self, stimuli: Path | None) -> None:
        self._stimuli = stimuli
        self._indices: dict[tuple[Path, bool], dict[str, list[tuple[StimulusName, Path]]]] = {}

    def find(self, cell: str, events_folder: Path, manifest_folder: Path) -> Path | None:
        """Find the very path in one of the folders, or else the one file that differs only in what the cell omits."""
        near = [] if self._stimuli else [events_folder, manifest_folder]
        searched = (
            [self._stimuli] if self._stimuli else [p / "stimuli" for p in (events_folder.absolute() / "x").parents]
        )
        written = Path(cell.replace("\\", "/")).expanduser()
        for path in (folder / written for folder in (*near, *searched)):
            if path.is_file() or (path.is_symlink() and not path.exists()):
                return path
        name = StimulusName.of(cell.lstrip("/\\"))
        # Folders further up may belong to another study, in which a like name is another picture.
        nearest_stimuli = [folder for folder in searched if folder.is_dir()][:1]
        places = [(folder, False) for folder in near] + [(folder, True) for folder in nearest_stimuli]
        for place in places:
            if matches := [path for other, path in self._index(*place).get(name.stem, []) if name.fits(other)]:
                require_content(matches)
                if len(matches) > 1 and len(set(map(file_digest, matches))) > 1:
                    raise UserError(f"{cell!r} could be {matches[0]} or {matches[1]}. Give a narrower --stimuli.")
                return matches[0]
        return None

    def _index(self, folder: Path, is_deep: bool) -> dict[str, list[tuple[StimulusName, Path]]]:
        if (folder, is_deep) not in self._indices:
            index = self._indices[folder, is_deep] = defaultdict(list)
            for number, path in enumerate(_files_under(folder) if is_deep else sorted(folder.iterdir())):
                if number > MAX_FILES:
                    raise UserError(f"{folder} holds over {MAX_FILES:,} files. Give a narrower --stimuli.")
                name = StimulusName.of(path.relative_to(folder).as_posix())
                if name.suffix and (is_deep or not name.folders):
                    index[name.stem].append((name, path))
        return self._indices[folder, is_deep]


def _files_under(folder: Path) -> Iterator[Path]:
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = sorted(f for f in folders if f[0] != "." and os.path.realpath(Path(parent, f)) not in visited)
        yield from (Path(parent, file) for file in sorted(files) if file[0] != ".")
