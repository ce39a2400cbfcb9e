"""This module has the planner split what an importer has recorded, and says in notes what that did."""

from collections.abc import Sequence

from fmri_decode.errors import UserError
from fmri_decode.splitting.catalogue import Catalogue
from fmri_decode.splitting.planner import Planner
from fmri_decode.splitting.stretches import GAP_SECONDS
from fmri_decode.store import SPLITS, Recording, StoreWriter


def add_hold_out(
    writer: StoreWriter, whole: Sequence[Recording], seed: int, cross_decode: bool, for_folds: bool
) -> list[str]:
    """Record the ``whole`` recordings and their hold-out, and return the notes for the user.

    A store that is only ``for_folds`` gets none, so its declared splits need not be sound.
    """
    writer.whole_recordings = list(whole)
    planner = Planner(Catalogue.of_import(writer), seed)
    if cross_decode and not any(recording.retests and recording.shots for recording in whole):
        raise UserError("--cross_decode needs to know which rows are the other task. Declare those as test.")
    if for_folds:
        writer.recordings = planner.without_test(validates=False)
        return []
    writer.recordings = planner.hold_out()
    _check_declared_stretches(whole, writer.recordings)
    notes = _draw_notes(writer.recordings, planner.fold_names) if any(r.is_drawn for r in whole) else []
    if new_viewers := sorted({r.subject for r in whole if r.split == "train" and not r.shots}):
        notes.append(
            "subjects whose training time is unlabelled, who get no validation and whom `adapt` can add through "
            f"the film that they share with others: {', '.join(new_viewers)}"
        )
    return notes + [f"{what}: {count}" for what, count in planner.left_out.items() if count]


def _check_declared_stretches(whole: Sequence[Recording], kept: Sequence[Recording]) -> None:
    """Refuse a row that its file's other rows leave nothing of, which is a mistake in their times."""
    places = {recording.place for recording in kept}
    splits_of_files = {(recording.acquisition, recording.split) for recording in whole}
    for lost in (recording for recording in whole if recording.tr and recording.place not in places):
        if any((lost.acquisition, later) in splits_of_files for later in SPLITS[SPLITS.index(lost.split) + 1 :]):
            raise UserError(
                f"{lost.place}: nothing is left of this {lost.split} stretch once it is {GAP_SECONDS:g} s from the "
                "run's other splits and shares no shot with them. Widen it, or delete the row."
            )


def _draw_notes(recordings: Sequence[Recording], fold_names: Sequence[str]) -> list[str]:
    labelled_splits = {recording.split for recording in recordings if recording.shots}
    if lacking := [split for split in SPLITS if split not in labelled_splits]:
        consequence = "nothing can be scored" if lacking == ["test"] else "`fit` will refuse this store"
        return [f"there is too little data for a {' or '.join(lacking)} split, so {consequence}. Add runs or stimuli"]
    if fold_names:
        return [f"no splits were given, so the test is fold {fold_names[0]}. `run` tests every fold"]
    return ["no splits were given, so they were drawn"]
