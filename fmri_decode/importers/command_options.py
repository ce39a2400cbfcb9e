"""These are the options of the import that `decode-cli prepare` and `decode-cli run` share."""

import argparse
from pathlib import Path
from typing import Any

CAPTIONS_HELP = "JSON or a table, from a stimulus's name to one or more further captions"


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
        group.add_argument(
            "--blank", nargs="+", action="extend", metavar="VALUE", help="names or captions that mean nothing shown"
        ),
        group.add_argument("--keep", **conditions, help="use only these rows of the events"),
        group.add_argument("--test", **conditions, help="test on these events or, in BIDS, this session, task or run"),
        group.add_argument("--confounds", metavar="STRATEGY", help=strategies),
        group.add_argument(
            "--as", dest="kind", choices=["auto", "runs", "trials"], help="trials: a response per event"
        ),
        group.add_argument("--lag", type=float, metavar="SECONDS", help="haemodynamic delay of runs (default 4)"),
    )


def add_split_options(parser: argparse.ArgumentParser) -> dict[str, str]:
    """Add the options that say what may be in two splits, and return their spellings likewise."""
    group = parser.add_argument_group("splitting", argument_default=argparse.SUPPRESS)
    return _spellings(
        group.add_argument("--true_repeats", action="store_true", help="alike runs or pictures are no copies"),
        group.add_argument(
            "--cross_decode", action="store_true", help="the test is another task, on stimuli that training may show"
        ),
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
