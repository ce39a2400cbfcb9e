"""This module reads what a BIDS file's name says, and finds the other files that belong to it."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

DESCRIPTION = "dataset_description.json"
RUN_ENTITIES = ("subject", "session", "task", "acquisition", "ceagent", "reconstruction", "direction", "run", "chunk")
"""These tell one run from another. The other entities tell one run's files apart."""
CONFOUND_ENDINGS = ("_desc-confounds_timeseries.tsv", "_desc-confounds_regressors.tsv", "_bold_confounds.tsv")


@dataclass(frozen=True)
class BidsName:
    """This holds a name's ``entities``, with no zeros before a run's number, and the ``words`` that have no key."""

    entities: dict[str, str]
    words: frozenset[str]

    @property
    def run(self) -> tuple[str, ...]:
        """Give what all the files of one run have in common."""
        return tuple(self.entities.get(entity, "") for entity in RUN_ENTITIES)


@lru_cache(100_000)
def parse_name(file_name: str) -> BidsName:
    """Read the name of a file in BIDS, or in the layout that fMRIPrep had before version 1.2."""
    from bids.layout import parse_file_entities

    parts = file_name.partition(".")[0].split("_")
    words = frozenset(part for part in parts if "-" not in part)
    parsed = parse_file_entities(f"/{'_'.join(parts)}") if len(words) < len(parts) else {}
    entities = {key: str(int(value) if isinstance(value, int) else value) for key, value in parsed.items()}
    entities = {key: value for key, value in entities.items() if key not in ("suffix", "extension")}
    # A file with an entity that BIDS lacks is another file all the same.
    pairs = (part.split("-", 1) for part in parts if part not in words)
    unknown = {
        key: value for key, value in pairs if not parse_file_entities(f"/{key}-{value}_bold").keys() - {"suffix"}
    }
    return BidsName(unknown | entities, words)


def inherited_files(path: Path, ending: str) -> list[Path]:
    """List the files such as `bold.json` that apply to ``path`` by BIDS's inheritance, the most particular last."""
    if "-" not in path.name:
        return []
    entities, files = parse_name(path.name).entities, []
    for folder in reversed(_folders_up_to_root(path)):
        listed = os.listdir(folder) if folder.is_dir() else []
        names = [name for name in listed if f"_{name}".endswith(f"_{ending}") and name[0] != "."]
        names = [name for name in names if _applies(name, entities)]
        files += [folder / name for name in sorted(names, key=lambda name: len(parse_name(name).entities))]
    return files


def raw_place(path: Path) -> Path | None:
    """Give where a file would lie in the raw study, if it is among that study's `derivatives`."""
    parts = Path(os.path.abspath(path)).parts
    subject = next((index for index in range(len(parts) - 2, 0, -1) if parts[index].startswith("sub-")), 0)
    derivatives = next((index for index in range(subject, 0, -1) if parts[index] == "derivatives"), 0)
    return Path(*parts[:derivatives], *parts[subject:]) if derivatives else None


def confounds_beside(bold: Path) -> Path | None:
    """Find the confounds that fMRIPrep wrote for a run, under any of the names that it has used."""
    if not bold.name.startswith("sub-"):
        return None
    return confounds_among(sorted(bold.parent.glob("sub-*confounds*.tsv")), parse_name(bold.name))


def confounds_among(files: Iterable[Path], bold: BidsName) -> Path | None:
    """Choose the table of confounds among ``files`` that belongs to the same run as ``bold``, if any does."""
    tables = (file for file in files if file.name.endswith(CONFOUND_ENDINGS))
    return next((file for file in tables if parse_name(file.name).run == bold.run), None)


def _applies(name: str, entities: dict[str, str]) -> bool:
    parsed = parse_name(name)
    return len(parsed.words) == 1 and parsed.entities.items() <= entities.items()


def _folders_up_to_root(path: Path) -> list[Path]:
    """Give the file's folder, then those above it up to the one that holds the subjects."""
    # Links are not followed: DataLad's lead into its store of contents.
    folders = list(Path(os.path.abspath(path)).parents[:4])
    for depth, folder in enumerate(folders):
        if (folder / DESCRIPTION).exists():
            return folders[: depth + 1]
        if folder.name.startswith("sub-"):
            return folders[: depth + 2]
    return folders[:1]
