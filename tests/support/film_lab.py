"""A user's folder of film viewings: arrays of noise, and events with a new caption for every shot."""

import lab
import numpy as np

from fmri_decode.splitting.catalogue import Catalogue
from fmri_decode.splitting.planner import Planner
from fmri_decode.store import BLANK

TR = 1.5
N_VOXELS = 7
GAP_SCANS = 10


def write_events(path, n_scans, seed=0, lead=0):
    """Back-to-back shots of 2 to 7 scans, after ``lead`` blank scans. Each seed is another film."""
    edges = np.cumsum([0, *np.random.default_rng(seed).integers(2, 8, n_scans)])
    edges = [*edges[edges < n_scans], n_scans]
    shots = enumerate(zip(edges, np.diff(edges), strict=False))
    rows = [{"onset": (lead + a) * TR, "duration": n * TR, "caption": f"film {seed} shot {i}"} for i, (a, n) in shots]
    return lab.write_table(path, rows)


def write_viewings(folder, subjects=("a", "b"), n_scans=(200,), seed=0):
    """Rows of a manifest in which every subject sees one film for each of ``n_scans``."""
    rng, rows = np.random.default_rng(seed), []
    for run, length in enumerate(n_scans, 1):
        write_events(folder / f"film{run}.tsv", length, seed + run)
        for subject in subjects:
            drift = np.linspace(0, 3, length)[:, None] ** 2
            np.save(folder / f"{subject}{run}.npy", 100 + drift + rng.normal(size=(length, N_VOXELS)))
            files = {"bold": f"{subject}{run}.npy", "events": f"film{run}.tsv"}
            rows.append({"subject": subject, "run": str(run), "tr": TR, **files})
    return rows


def in_stretches(rows, *stretches):
    """Repeat each row for every (start, stop, split)."""
    return [row | dict(zip(("start", "stop", "split"), s, strict=True)) for row in rows for s in stretches]


def plan_folds(store, kind, n_folds, **options):
    return Planner(Catalogue.of(store, kind)).folds(n_folds, **options)


def places(store, subject, split=None):
    """(run, first scan, stop scan) of a subject's recordings."""
    runs = store.recordings(split, subject=subject)
    return [(run.source_run, run.source_offset, run.source_offset + run.n_scans) for run in runs]


def scans_of(store, run):
    return store.scans(run.subject, run.start, run.n_scans)


def captions_in(store, split):
    return {store.caption(stimulus) for stimulus in store.shown(split) if stimulus != BLANK}


def assert_splits_are_apart(store):
    for run in store.recordings():
        assert sum(shot.n_scans for shot in run.shots) == run.n_scans
        assert np.isclose(sum(shot.duration for shot in run.shots), run.n_scans * run.tr)
        for other in store.recordings(subject=run.subject):
            if other.split != run.split and other.source_run == run.source_run:
                first, second = sorted((run, other), key=lambda recording: recording.source_offset)
                assert second.source_offset - first.source_offset - first.n_scans >= GAP_SCANS
    shown = [captions_in(store, split) for split in ("train", "val", "test")]
    assert len(set.union(*shown)) == sum(map(len, shown))
