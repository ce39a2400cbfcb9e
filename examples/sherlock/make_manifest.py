"""Write a manifest and an events file for the Sherlock film data (Chen et al. 2017, Nature Neuroscience 20:115).

Usage: python make_manifest.py KIT OUT, where KIT is the folder sherlock_nifti_kit_v2_withdata. It needs openpyxl.
"""

import csv
import itertools
import sys
from pathlib import Path

import openpyxl

TR = 1.5
FIRST_RUN_SECONDS = 946 * TR
# The same cartoon opens both runs. Its second showing is left out, or one fold would test what another trained on.
CARTOON_SECONDS = 39
# Viewer 5's last scans were not recorded, and repeat the one before. They are left out for all, to keep one timeline.
END_SECONDS = 1925 * TR


def descriptions(kit: Path) -> list[dict]:
    """Read the authors' timed descriptions, on one clock for both runs."""
    workbook = openpyxl.load_workbook(kit / "subjects" / "Sherlock_Segments_1000_NN_2017.xlsx", data_only=True)
    events = []
    for number, start, end, _, _, _, description, *_ in workbook.active.iter_rows(min_row=2, values_only=True):
        was_scanned = number is not None and number not in (481, 482)
        if was_scanned:
            onset = start + (FIRST_RUN_SECONDS if number > 482 else 0)
            events.append({"onset": onset, "duration": end - start, "caption": description})
    # A few descriptions leave a gap of a second or two, in which the film went on.
    for event, following in itertools.pairwise(events):
        event["duration"] = following["onset"] - event["onset"]
    return events


def row_of(kit: Path, viewer: int, start: float, stop: float) -> dict:
    bold = kit.resolve() / f"subjects/s{viewer}/sherlock_movie/pmc_nn_sherlock_movie_s{viewer}.mat"
    stretch = {"start": start, "stop": stop}
    return {"subject": f"s{viewer}", "run": "film", "bold": bold, "events": "events.tsv", "tr": TR} | stretch


def write_table(path: Path, rows: list[dict]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter="\t")
        writer.writeheader()
        writer.writerows(rows)
    return path


def write_manifest(kit: Path, out: Path, viewers: range = range(1, 18)) -> Path:
    write_table(out / "events.tsv", descriptions(kit))
    stretches = (0, FIRST_RUN_SECONDS), (FIRST_RUN_SECONDS + CARTOON_SECONDS, END_SECONDS)
    return write_table(out / "runs.tsv", [row_of(kit, viewer, *times) for viewer in viewers for times in stretches])


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    print(f"Wrote {write_manifest(Path(sys.argv[1]), Path(sys.argv[2]))}")
