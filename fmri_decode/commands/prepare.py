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
    columns = (
        "subject, run, bold [split, events, mask, confounds, video, video_onset, tr, start, stop, session, voxels]"
    )
    runs.add_argument("manifest", type=Path, help=f"TSV or CSV: {columns}")
    bids = add("bids", "bids.prepare", "a BIDS study, with its runs from fMRIPrep")
    bids.add_argument("root", type=Path, help="the study's folder")
    add_bids_options(bids)
    trials = add("trials", "trials", "one response pattern per trial")
    columns = "subject, betas, row [split, image, caption, labels, stimulus, session, mask, voxels]"
    trials.add_argument("manifest", type=Path, help=f"TSV or CSV: {columns}")
    for own in (runs, bids):
        add_run_options(own)
    for own in (runs, bids, trials):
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


def add_run_options(parser: argparse.ArgumentParser) -> dict[str, str]:
    """Add the options for importing runs. Return the spelling of each, by the name that it has in Python."""
    group = parser.add_argument_group("importing runs", argument_default=argparse.SUPPRESS)
    conditions: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "COLUMN=VALUE"}
    strategies = "none, motion (the default where confounds exist), simple, scrubbing, compcor or ica_aroma [+gsr]"
    return _spellings(
        group.add_argument("--stimulus_column", metavar="NAME", help="names each picture or clip (default stim_file)"),
        group.add_argument(
            "--caption_column", metavar="NAME", help="says what was shown (default caption, or trial_type)"
        ),
        group.add_argument("--stimuli", type=Path, metavar="DIR", help="their files (default: the study's `stimuli`)"),
        group.add_argument("--keep", **conditions, help="use only these rows of the events"),
        group.add_argument("--test", **conditions, help="test on these events or, in BIDS, this session, task or run"),
        group.add_argument("--confounds", metavar="STRATEGY", help=strategies),
        group.add_argument(
            "--as", dest="kind", choices=["auto", "runs", "trials"], help="trials: a response per event"
        ),
        group.add_argument("--true_repeats", action="store_true", help="runs with alike noise are no copies"),
        group.add_argument("--lag", type=float, metavar="SECONDS", help="haemodynamic delay of runs (default 4)"),
    )


def add_bids_options(parser: argparse.ArgumentParser) -> dict[str, str]:
    """Add the options that choose from a BIDS study, and return their spellings likewise."""
    group = parser.add_argument_group("choosing from a BIDS study", argument_default=argparse.SUPPRESS)
    labels: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "LABEL"}
    return _spellings(
        group.add_argument("--task", **labels, help="needed where the study has several experiments"),
        group.add_argument("--subjects", **labels, help="default: all"),
        group.add_argument("--sessions", **labels, help="default: all"),
        group.add_argument(
            "--derivatives", type=Path, metavar="DIR", help="default: fMRIPrep's; ROOT for the raw BOLD"
        ),
        group.add_argument("--space", metavar="NAME", help="such as T1w, fsLR or MNI152NLin2009cAsym:res-2"),
        group.add_argument("--mask", type=Path, metavar="FILE", help="in place of the runs' masks; may hold {subject}"),
        group.add_argument("--video", type=Path, metavar="FILE", help="the film shown; may hold {run} or {task}"),
        group.add_argument("--video_onset", type=float, metavar="SECONDS", help="its start, if the events do not say"),
    )


def _spellings(*options: argparse.Action) -> dict[str, str]:
    return {option.dest: option.option_strings[0] for option in options}


def _prepare(importer: str, **options: Any) -> None:
    from fmri_decode.store import OWN_CAPTIONS, Store, summary

    pkgutil.resolve_name(importer)(**options)
    print(summary.describe(Store(options["out"], OWN_CAPTIONS)))
