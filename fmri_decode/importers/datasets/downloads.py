"""This module holds the steps that the importers of published data sets share."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import h5py

from fmri_decode.errors import UserError, first_line, some_of
from fmri_decode.splitting.groups import Candidate, assign_splits
from fmri_decode.store import Split


def require(root: Path, files_by_origin: Mapping[str, Iterable[Path]]) -> None:
    """Refuse an incomplete download before any work, naming the missing files and where each comes from."""
    lines = []
    for origin, files in files_by_origin.items():
        if missing := [file for file in dict.fromkeys(files) if not file.is_file()]:
            names = (file.relative_to(root) if file.is_relative_to(root) else file for file in missing)
            lines.append(f"  from {origin}: {some_of(list(names))}")
    if lines:
        raise UserError("\n".join([f"{root} is incomplete. Download these, and keep their folders:", *lines]))


def not_as_published(path: Path, error: Exception) -> UserError:
    """Make the error that reports a downloaded file as damaged."""
    return UserError(f"{path} is truncated or not as published ({first_line(error)}). Download it again.")


def chosen_subjects(wanted: Sequence[int] | None, present: Iterable[int], n_subjects: int) -> list[int]:
    """Return the numbers of the subjects that were asked for, or else of those that have any file.

    If there are none, the first subject is chosen, whose files are then reported as missing.
    """
    if not all(1 <= number <= n_subjects for number in wanted or ()):
        raise UserError(f"--subjects are numbers from 1 to {n_subjects}.")
    return sorted(set(wanted or present)) or [1]


def draw_val(training_runs: Sequence[str], seed: int) -> dict[str, Split]:
    """Draw train or val for each training run, alike for all subjects."""
    splits = assign_splits([Candidate("", name, "train", {}, name) for name in training_runs], seed)
    return dict(zip(training_runs, splits, strict=True))


@contextmanager
def hdf5_dataset(path: Path, key: str, n_axes: int) -> Iterator[h5py.Dataset]:
    """Open one array of a downloaded HDF5 file, and report a wrong shape or a failed read as a damaged download."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            if file[key].ndim != n_axes:
                raise ValueError(f"its {key} have shape {file[key].shape}, where {n_axes} axes are expected")
            yield file[key]
    except (OSError, KeyError, ValueError, IndexError) as error:
        raise not_as_published(path, error) from error
