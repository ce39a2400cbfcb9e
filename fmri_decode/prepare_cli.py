"""The options of `decode-cli prepare`. An importer is loaded only when it is run."""

import argparse
import pkgutil
from pathlib import Path
from typing import Any

CAPTIONS_HELP = "JSON or a table, from a stimulus's name to one or more further captions"


def add_prepare(parser: argparse.ArgumentParser) -> None:
    sources = parser.add_subparsers(required=True, metavar="SOURCE")

    def add(name: str, module: str, summary: str) -> argparse.ArgumentParser:
        # Options that are not given are left to the importer's own defaults.
        source = sources.add_parser(name, help=summary, argument_default=argparse.SUPPRESS)
        source.add_argument("--out", type=Path, required=True, metavar="STORE")
        source.add_argument("--seed", type=int, help="for whatever is drawn, such as the validation split (default 0)")
        source.add_argument("--overwrite", action="store_true", help="replace STORE if it exists")
        source.set_defaults(handler=_prepare, importer=f"fmri_decode.importers.{module}:prepare_{name}")
        return source

    runs = add("runs", "runs", "continuous BOLD, with events or the film that was shown")
    columns = "subject, run, bold [split, events, mask, video, tr, start, stop, voxels]"
    runs.add_argument("manifest", type=Path, help=f"TSV or CSV: {columns}")
    runs.add_argument("--lag", type=float, metavar="SECONDS", help="haemodynamic delay (default 4)")
    trials = add("trials", "trials", "one response pattern per trial")
    columns = "subject, betas, row [split, image, caption, labels, stimulus, session, mask, voxels]"
    trials.add_argument("manifest", type=Path, help=f"TSV or CSV: {columns}")
    for own in (runs, trials):
        own.add_argument("--captions", type=Path, metavar="FILE", help=CAPTIONS_HELP)
        own.add_argument("--flat_map", action="store_true", help="CIFTI as a 256 x 256 flat map of visual cortex")

    nsd = add("nsd", "nsd.prepare", "the Natural Scenes Dataset, in its own layout or MindEye2's")
    cc2017 = add("cc2017", "cc2017.prepare", "CC2017, raw or as MindVideo or NeuroClips package it")
    for published in (nsd, cc2017, add("webvid", "webvid", "fMRI-WebVid")):
        published.add_argument("root", type=Path, help="the folder of the download")
        published.add_argument("--subjects", type=int, nargs="+", metavar="N", help="default: all that are there")
    nsd.add_argument("--sessions", type=int, metavar="N", help="train on the first N scan sessions; 1 is one hour")
    nsd.add_argument("--test", choices=["shared982", "shared1000"], help="the test images (default shared982)")
    nsd.add_argument("--betas", help="their version (default betas_fithrf_GLMdenoise_RR)")
    nsd.add_argument("--roi", help="a name in NSD's roi folder (default nsdgeneral), or a NIfTI path with {subject}")
    nsd.add_argument("--roi_labels", type=int, nargs="+", metavar="N", help="its values to keep (default: above 0)")
    nsd.add_argument("--coco", type=Path, metavar="DIR", help="the folder of COCO's 2017 annotations")
    cc2017.add_argument("--clip", type=int, choices=[2, 6], help="seconds per clip (default 6, as in MindShot)")
    cc2017.add_argument("--vertices", choices=["reliable", "cortex", "flat_map"], help="default: reliable")
    cc2017.add_argument("--lag", type=float, metavar="SECONDS", help="delay beyond the authors' trimming (default 0)")

    phantom = add("phantom", "phantom", "simulated subjects, with runs and trials")
    for name in ("subjects", "runs", "pictures", "voxels"):
        phantom.add_argument(f"--{name}", type=int, help=f"how many {name}")
    phantom.add_argument("--noise", type=float, help="the noise's standard deviation over the signal's")


def _prepare(importer: str, **options: Any) -> None:
    from fmri_decode.store import OWN_CAPTIONS, Store, summary

    pkgutil.resolve_name(importer)(**options)
    print(summary.describe(Store(options["out"], OWN_CAPTIONS)))
