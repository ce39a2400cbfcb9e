"""This module finds a BIDS study's preprocessed runs, each with its events, confounds and mask."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fmri_decode.errors import UserError, some_of
from fmri_decode.io.bids_names import BidsName, confounds_among, inherited_files, parse_name
from fmri_decode.io.datalad import is_placeholder

BOLD_ENDINGS = (".nii", ".nii.gz", ".func.gii")
# A standard space has one grid for all scan sessions, which a subject's own need not have.
PREFERRED_SPACES = ("MNI152NLin2009cAsym", "MNI152NLin6Asym", "T1w", "fsLR", "fsaverage", "fsnative")
NO_SPACE = "native"


@dataclass(frozen=True)
class BidsRun:
    """A BIDS run is one run's files in one space. ``raw`` is where its raw file would lie, which may be absent."""

    name: BidsName
    bold: Path
    raw: Path
    events: Path | None
    confounds: Path | None
    mask: Path | None

    def __getitem__(self, entity: str) -> str:
        return self.name.entities.get(entity, "")


def find_derivatives(root: Path) -> Path:
    """Find the one folder of fMRIPrep's outputs, such as `derivatives/fmriprep` or `derivatives/v2/fmriprep-23`."""
    top = root / "derivatives"
    folders = [top, *(folder for depth in ("*", "*/*", "*/*/*") for folder in _pipelines(top, depth))]
    with_runs = [folder for folder in folders if any(map(_is_bold, _functional_files(folder)))]
    named = [folder for folder in with_runs if folder == top or "fmriprep" in str(folder.relative_to(top)).lower()]
    if top / "fmriprep" in named or len(named) == 1:
        return top / "fmriprep" if top / "fmriprep" in named else named[0]
    if named:
        raise UserError(f"{root} has several outputs of fMRIPrep: {some_of(named)}. Choose one with --derivatives.")
    if (top / "fmriprep").is_dir() and not any((top / "fmriprep").iterdir()):
        raise UserError(f"{top / 'fmriprep'} is empty. If it is a DataLad subdataset, fetch it with `datalad get`.")
    others = f" Other preprocessed runs are in {some_of(with_runs)}." if with_runs else passed_over(top)
    raise UserError(
        f"{root} has no runs in derivatives/fmriprep.{others} Give the folder of the preprocessed runs with "
        f"--derivatives. To use the raw BOLD, which is not corrected for motion, pass --derivatives {root}"
    )


def passed_over(folder: Path) -> str:
    """Name, for a refusal, the files below a folder that may be runs under names that BIDS does not give them."""
    files = [file.name for file in sorted(folder.rglob("*bold*")) if file.name.endswith(BOLD_ENDINGS)]
    if not files:
        return ""
    return (
        f" These were passed over: {some_of(files)}. A preprocessed run lies in its subject's folder, and is named "
        "like sub-01_task-x_desc-preproc_bold.nii.gz. List other files in a manifest, for `prepare runs`."
    )


def bold_files(derivatives: Path, subjects: Sequence[str] | None, is_aroma: bool) -> list[Path]:
    """List the runs' files in every space. Of a pair of hemispheres, only the first is listed."""
    description = "smoothAROMAnonaggr" if is_aroma else "preproc"
    files: dict[tuple, Path] = {}
    for file in _functional_files(derivatives, subjects):
        if _is_bold(file, description):
            name = parse_name(file.name)
            first = files.setdefault((name.run, space_of(file), name.entities.get("echo")), file)
            differing = {key for key, _ in name.entities.items() ^ parse_name(first.name).entities.items()}
            if differing - {"hemi", "desc", "part"}:
                raise UserError(
                    f"{first} and {file.name} are versions of one run. Move one away, or list those that you want in a "
                    "manifest, for `prepare runs`."
                )
    combined = {run for run, _, echo in files if not echo}
    if echoes := [file for (run, _, echo), file in files.items() if echo and run not in combined]:
        raise UserError(f"{echoes[0]} is one of several echoes. Combine them first, as fMRIPrep and tedana do.")
    return [file for (_, _, echo), file in files.items() if not echo]


def is_volume(file: Path) -> bool:
    """Say whether a run is a series of volumes, and not a GIFTI or CIFTI of a surface."""
    return not file.name.endswith((".gii", ".dtseries.nii"))


def space_of(file: Path) -> str:
    """Name a file's space as fMRIPrep's `--output-spaces` does, as in `MNI152NLin2009cAsym:res-2`."""
    entities = parse_name(file.name).entities
    is_cifti = file.name.endswith(".dtseries.nii")
    details = [f"{key}-{entities[key]}" for key in ("cohort", "res", "den") if key in entities]
    return ":".join([entities.get("space", "fsLR" if is_cifti else NO_SPACE), *details])


def in_one_space(files: Sequence[Path], space: str | None) -> tuple[str, list[Path], list[str]]:
    """Choose the space, and give it, its files and the others that would do. By default, its files are here."""
    by_space = defaultdict(list)
    for file in files:
        by_space[space_of(file)].append(file)
    wanted = set((space or "").casefold().replace("_", ":").removeprefix("space-").split(":")) - {""}
    if not (spaces := [name for name in by_space if wanted <= set(name.casefold().split(":"))]):
        raise UserError(f"--space is {space!r}, but the runs are in {', '.join(sorted(by_space))}.")

    def order(name: str) -> tuple[int, int, str]:
        template = name.partition(":")[0]
        rank = PREFERRED_SPACES.index(template) if template in PREFERRED_SPACES else len(PREFERRED_SPACES)
        return -sum(not is_placeholder(file) for file in by_space[name]), rank, name

    chosen = min(spaces, key=order)
    return chosen, by_space[chosen], sorted(set(spaces) - {chosen})


def with_companions(files: Sequence[Path], root: Path, derivatives: Path) -> list[BidsRun]:
    """Find each run's events in the raw study or else beside it, and its confounds and mask."""
    by_run = defaultdict(list)
    for folder in {file.parent for file in files}:
        for other in sorted(folder.glob("sub-*")):
            if "mask" in other.name or "confounds" in other.name:
                by_run[parse_name(other.name).run].append(other)
    runs = []
    for file in files:
        name, raw = parse_name(file.name), _raw_place(file, root, derivatives)
        events = inherited_files(raw, "events.tsv") or inherited_files(file, "events.tsv")
        masks = [other for other in by_run[name.run] if _is_brain_mask(other) and space_of(other) == space_of(file)]
        mask = masks[0] if masks and is_volume(file) else None
        confounds = confounds_among(by_run[name.run], name)
        runs.append(BidsRun(name, file, raw, events[-1] if events else None, confounds, mask))
    return runs


def _raw_place(file: Path, root: Path, derivatives: Path) -> Path:
    """Give where a run's raw file would lie. Derivatives may leave out `func`, and a subject's only session."""
    subject, session = file.relative_to(derivatives).parts[0], parse_name(file.name).entities.get("session")
    sessions = [f"ses-{session}"] if session else [folder.name for folder in root.glob(f"{subject}/ses-*/")]
    if len(sessions) != 1:
        return root / subject / "func" / file.name
    name = file.name if session else file.name.replace(f"{subject}_", f"{subject}_{sessions[0]}_", 1)
    return root / subject / sessions[0] / "func" / name


def _pipelines(top: Path, depth: str) -> list[Path]:
    folders = (folder for folder in sorted(top.glob(f"{depth}/")) if folder.is_dir())
    return [f for f in folders if not any(part.startswith(("sub-", ".")) for part in f.relative_to(top).parts)]


def _functional_files(folder: Path, subjects: Sequence[str] | None = None) -> list[Path]:
    subject_folders = [
        subject_folder
        for subject_folder in sorted(folder.glob("sub-*"))
        if subjects is None or subject_folder.name[4:] in subjects
    ]
    return [
        file
        for subject_folder in subject_folders
        for where in ("", "func/", "ses-*/", "ses-*/func/")
        for file in sorted(subject_folder.glob(f"{where}sub-*"))
    ]


def _is_bold(file: Path, description: str = "preproc") -> bool:
    if not file.name.endswith(BOLD_ENDINGS) or "_bold" not in file.name:
        return False
    # Before version 1.2, fMRIPrep wrote `variant` for `desc`.
    described = re.search(r"_(?:desc|variant)-([A-Za-z0-9]+)", file.name)
    name = parse_name(file.name)
    is_series = "bold" in name.words and name.words <= {"bold", "preproc"} and name.entities.get("part", "mag") == "mag"
    return is_series and (described[1] if described else "preproc") == description


def _is_brain_mask(file: Path) -> bool:
    return file.name.removesuffix(".gz").endswith(("_desc-brain_mask.nii", "_brainmask.nii"))
