"""A catalogue is all that the planner knows of a store: whole recordings, and the links that the detectors found."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from fmri_decode.errors import UserError
from fmri_decode.splitting.audit.neighbours import with_runs
from fmri_decode.splitting.audit.pictures import first_alike, looks_of, stored_looks
from fmri_decode.splitting.audit.viewings import ShotDescriber
from fmri_decode.splitting.identities import Identities
from fmri_decode.splitting.overlap import is_trusted
from fmri_decode.store import BLANK, Kind, Recording, RunLog, Store, StoreWriter


@dataclass(frozen=True)
class Catalogue:
    """This holds whole ``recordings`` of one kind. ``lag`` is the haemodynamic delay, in seconds, of their import."""

    recordings: Sequence[Recording]
    identities: Identities
    describer: ShotDescriber
    lag: float
    logs: Sequence[RunLog]

    @classmethod
    def of_import(cls, writer: StoreWriter) -> "Catalogue":
        """Describe the whole recordings that an importer has written, and keep its pictures' looks in the store."""
        keys, settings = writer.picture_keys, writer.settings
        writer.looks = looks_of(writer.stimuli, writer.picture, len(keys))
        originals = range(len(keys)) if settings.get("true_repeats") else first_alike(writer.looks)
        if n_copies := sum(original != picture for picture, original in enumerate(originals)):
            writer.notes.append(
                f"pictures that look like copies, and stay with their original (see --true_repeats): {n_copies}"
            )
        identities, describer = (
            Identities(writer.stimuli, keys, originals),
            ShotDescriber(writer.stimuli, writer.picture, keys),
        )
        return cls(writer.whole_recordings, identities, describer, settings.get("lag") or 0, writer.run_logs)

    @classmethod
    def of(cls, store: Store, kind: Kind) -> "Catalogue":
        """Describe a store's runs or trials. The detectors run now if they did not when it was imported."""
        keys, recordings = store.picture_keys.tolist(), store.whole_recordings()
        recordings = [recording for recording in recordings if bool(recording.tr) == (kind == "runs")]
        originals: Sequence[int] = range(len(keys))
        if not is_trusted(store):
            if not store.settings.get("true_repeats"):
                originals = first_alike(stored_looks(store))
            if kind == "trials" and not (store.is_planned or any(trial.run for trial in recordings)):
                recordings = with_runs(recordings, store.stimuli, store.gather)
            if store.version == 1:
                _check_video_onsets(store, recordings)
        identities = Identities(store.stimuli, keys, originals)
        return cls(recordings, identities, ShotDescriber.of(store), store.settings.get("lag") or 0, store.run_logs())


def _check_video_onsets(store: Store, runs: Sequence[Recording]) -> None:
    """Refuse a store of format 1 that may not have recorded that a film started at different times for its viewers."""
    if any(run.video_onset for run in runs):
        return
    starts: dict[tuple[str, str], float] = {}
    for run in runs:
        film = [s for s in run.shots if s.stimulus != BLANK and store.stimuli[s.stimulus].motion is not None]
        if film:
            start = run.source_offset * (run.tr or 0) + film[0].onset
            starts[run.source_run, run.subject] = min(start, starts.get((run.source_run, run.subject), start))
    by_name = defaultdict(list)
    for (name, _), start in starts.items():
        by_name[name].append(start)
    if any(max(times) - min(times) > 1 for times in by_name.values()):
        raise UserError(
            f"{store.path} does not say when each viewer's film started, so its folds could train on what they test. "
            "Prepare it again."
        )
