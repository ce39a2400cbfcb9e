"""Write a manifest for the action videos (Tarhan and Konkle 2020, Nature Communications 11:3002).

Usage: python make_manifest.py RESPONSES STIMULI OUT, where RESPONSES is a clone of lytarhan/BrainMoversDistance and
STIMULI one of lytarhan/Understanding-NLP-Features. docs/tutorial-pictures.md says how to get them.
"""

import csv
import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import scipy.io

VIEWERS = range(1, 14)
SETS = ("set1", "set2")
N_ACTIONS = 60
N_FOLDS = 3


def video_name(name: str) -> str:
    """Reduce the name that any of the authors' files gives a video to its action and set, such as `knitting1`."""
    return re.split("[-_]", name.lower())[1]


def key_frames(stimuli: Path) -> dict[str, Path]:
    return {video_name(path.stem): path.resolve() for path in stimuli.glob("VideoImages/StimSet*/*.png")}


def captions(stimuli: Path) -> dict[str, list[str]]:
    """Read what about 17 people said of each video, in the authors' order."""
    by_video = defaultdict(list)
    with (stimuli / "Data" / "ActionDescriptions.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if row["description"].strip() not in ("", "NA"):
                by_video[video_name(row["vidName"])].append(row["description"].strip())
    return by_video


def responses_of(responses: Path, viewer: int) -> tuple[np.ndarray, list[str]]:
    """Read a viewer's (120, n_voxels) responses and the videos' names. Rows i and 60 + i show one action."""
    file = responses / "1-replicability" / "Data" / f"SSBetas_Sub{viewer}.mat"
    sets = scipy.io.loadmat(file, simplify_cells=True)["B"]
    betas = np.concatenate([sets[name]["betas"].T for name in SETS]).astype(np.float32)
    return betas, [video_name(video) for name in SETS for video in sets[name]["condNames"]]


def write_manifest(responses: Path, stimuli: Path, out: Path, fold: int = 0, viewers: Iterable[int] = VIEWERS) -> Path:
    """Write the viewers' responses, the captions and `trials.tsv`, whose test is every third action from ``fold`` on.

    Both videos of an action are in one split, so the test shows only actions that training never did.
    """
    out.mkdir(parents=True, exist_ok=True)
    (out / "captions.json").write_text(json.dumps(captions(stimuli)), encoding="utf-8")
    frames, rows = key_frames(stimuli), []
    for viewer in viewers:
        betas, videos = responses_of(responses, viewer)
        np.save(out / f"s{viewer}.npy", betas)
        for row, video in enumerate(videos):
            session, action = divmod(row, N_ACTIONS)
            rows.append(
                {
                    "subject": f"s{viewer}",
                    "betas": f"s{viewer}.npy",
                    "row": row,
                    "session": SETS[session],
                    "stimulus": video,
                    "image": frames[video],
                    "split": "test" if action % N_FOLDS == fold else "train",
                }
            )
    with (out / "trials.tsv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter="\t")
        writer.writeheader()
        writer.writerows(rows)
    return out / "trials.tsv"


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    print(f"Wrote {write_manifest(*map(Path, sys.argv[1:]))}")
