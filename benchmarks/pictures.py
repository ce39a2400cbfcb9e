"""Pictures from single trials: `synmind-small` beside `ridge`, on Miyawaki's held-out figures and on the phantom.

Usage: python benchmarks/pictures.py DATA/miyawaki/trials.tsv OUT
"""

import argparse
from pathlib import Path

from common import cli, fit, scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    for name, source in {"miyawaki": ["trials", options.manifest], "phantom": ["phantom"]}.items():
        out, gains = options.out / name, {}
        cli("prepare", *source, "--out", store := out / "store.h5", log=out / "log.txt")
        for preset in ("ridge", "synmind-small"):
            best = fit(preset, store, out / preset, "--data.prefer", "trials")
            subjects = scores(best, store, out / f"{preset}-decoded")["subjects"]
            gains[preset] = {s: found["pixcorr"]["value"] - found["pixcorr"]["floor"] for s, found in subjects.items()}
        for subject, gain in gains["synmind-small"].items():
            print(f"{name}, {subject}: {gain / gains['ridge'][subject]:.2f} of ridge's gain over the mean picture")


if __name__ == "__main__":
    main()
