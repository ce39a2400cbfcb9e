"""Import the stores that the experiments in this folder name: python benchmarks/stores.py DATA [KIT RESPONSES STIMULI]

KIT is Sherlock's download, and RESPONSES and STIMULI are the action videos'. With --tuning, the stores hold only what
the methods may be designed on: other viewers and seeds, and validation data in the place of the test.
"""

import argparse
from pathlib import Path

import coco_sim
import haxby
import sherlock
from common import cli, example
from simulated_film import write_film


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("downloads", type=Path, nargs="*")
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("stores"))
    options = parser.parse_args()
    data, out, seed = options.data.resolve(), options.out.resolve(), 100 * options.tuning

    def prepare(name: str, *arguments: object) -> None:
        if not (out / f"{name}.h5").exists():
            cli("prepare", *arguments, "--out", out / f"{name}.h5", log=out / "log.txt")

    prepare("phantom", "phantom", "--seed", seed)
    prepare("long-phantom", "phantom", "--seed", seed, "--subjects", 1, "--runs", 80, "--pictures", 3)
    prepare("film", "runs", write_film(out / "film", seed))
    source = data / "coco-sim"
    coco_sim.prepared(coco_sim.trials(source, tuning=options.tuning), out / "coco-sim.h5", source / "captions.json")
    prepare(
        "haxby", "runs", haxby.cropped(data / "haxby/runs.tsv", out / "haxby", 6 if options.tuning else 9), "--lag", 0
    )
    if not options.tuning:
        prepare("miyawaki", "trials", data / "miyawaki/trials.tsv")
    if options.downloads:
        kit, responses, stimuli = (path.resolve() for path in options.downloads)
        viewers = range(1, 10) if options.tuning else range(10, 18)
        manifest = sherlock.Study(kit, out, *[viewers] * 3).split_manifest(
            "sherlock", viewers, sherlock.descriptions(kit)
        )
        prepare("sherlock", "runs", manifest, "--lag", 0)
        actions, viewers = example("actions"), range(1, 8) if options.tuning else range(8, 14)
        for fold in range(actions.N_FOLDS):
            manifest = actions.write_manifest(responses, stimuli, out / f"actions-{fold + 1}", fold, viewers)
            prepare(f"actions-{fold + 1}", "trials", manifest, "--captions", manifest.with_name("captions.json"))


if __name__ == "__main__":
    main()
