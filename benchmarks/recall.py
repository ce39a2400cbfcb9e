"""From the film to its spoken recall, on Sherlock: python benchmarks/recall.py KIT OUT [--tuning]

Each viewer's decoder is trained on the 50 scenes as they were seen, and tested on those that the viewer recalled. All
17 viewers are scored or, with --tuning, viewers 1 to 9.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.io
from scipy.stats import zscore
from sherlock import TR, scene_events

import fmri_decode


def viewer_rows(kit: Path, viewer: int, scenes: pd.DataFrame) -> list[dict]:
    """Give a viewer's two runs, as rows of a manifest."""
    listed = scipy.io.loadmat(kit / "subjects/sherlock_allsubs_events.mat", simplify_cells=True)["ev"][f"s{viewer}"]
    firsts, lasts = (listed["events"]["freerecall"].astype(int) - 1).T
    # A scan in which the viewer passed from one scene to the next is listed for both.
    stops = np.minimum(lasts + 1, [*firsts[1:], np.inf])
    recalled = scenes.iloc[listed["events"]["freerecallnum"] - 1].assign(
        onset=firsts * TR, duration=(stops - firsts) * TR
    )
    rows = []
    for run, split, events in (("movie", "train", scenes), ("recall", "test", recalled.query("duration > 0"))):
        bold = scipy.io.loadmat(kit / f"subjects/s{viewer}/sherlock_{run}/pmc_nn_sherlock_{run}_s{viewer}.mat")["rdata"]
        rows.append({"subject": f"s{viewer}", "run": run, "bold": bold.T, "events": events, "tr": TR, "split": split})
    return rows


def as_trials(runs: pd.DataFrame) -> pd.DataFrame:
    """Give each scene's mean pattern."""
    rows = []
    for run in runs.itertuples():
        scans = np.nan_to_num(zscore(run.bold))
        for scene in run.events.itertuples():
            pattern = scans[round(scene.onset / TR) : round((scene.onset + scene.duration) / TR)].mean(axis=0)
            shown = {"stimulus": f"scene {scene.Index + 1}", "caption": scene.caption, "betas": pattern}
            rows.append({"subject": run.subject, "session": run.run, "split": run.split, **shown})
    return pd.DataFrame(rows)


def by_correlation(trials: pd.DataFrame) -> float:
    """Rank each recalled scene among the viewer's recalled ones, by its correlation with their patterns in the film."""
    ranks = []
    for _, own in trials.groupby("subject"):
        means = own.groupby(["split", "stimulus"]).betas.apply(lambda patterns: np.mean(list(patterns), axis=0))
        recalled, seen = (zscore(np.stack(means[split][means["test"].index]), axis=1) for split in ("test", "train"))
        scores = recalled @ seen.T
        ranks += list((scores < scores.diagonal()[:, None]).sum(axis=1) / (len(scores) - 1))
    return float(np.mean(ranks))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kit", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--tuning", action="store_true")
    options = parser.parse_args()
    scenes = pd.DataFrame(scene_events(options.kit))
    runs = pd.DataFrame(
        [row for n in range(1, 10 if options.tuning else 18) for row in viewer_rows(options.kit, n, scenes)]
    )
    print(f"plain correlation: {by_correlation(trials := as_trials(runs)):.3f}")
    for name, source, lag in (("trials", trials, None), ("runs", runs, 0)):
        results = fmri_decode.run(
            source, options.out / name, lag=lag, cross_decode=True, metrics=["identification", "captions"]
        )
        print(f"\nAs {name}: {results.answer}", flush=True)


if __name__ == "__main__":
    main()
