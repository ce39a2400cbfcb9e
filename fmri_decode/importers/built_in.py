"""These are the importers that come with fmri-decode. Each loads the module that does its work only when it is run."""

import argparse
from pathlib import Path
from typing import Any

from fmri_decode.importers.command_options import CAPTIONS_HELP, add_bids_options, add_run_options, add_split_options
from fmri_decode.importers.importer import Importer


class RunsImporter(Importer):
    """Import continuous BOLD, with events or the film that was shown."""

    estimates_trials = True

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        optional = "split, events, mask, confounds, video, video_onset, tr, start, stop, session, voxels, group, fold"
        parser.add_argument("manifest", type=Path, help=f"TSV or CSV: subject, run, bold [{optional}]")
        add_run_options(parser)
        add_split_options(parser)
        _add_captions_and_flat_map(parser)

    def prepare(self, **options: Any) -> None:
        from fmri_decode.importers.manifest.runs import prepare_runs

        prepare_runs(**options)

    def dry_run(self, **options: Any) -> list[str]:
        from fmri_decode.importers.manifest.runs import prepare_runs

        return prepare_runs(out=None, **options)


class BidsImporter(Importer):
    """Import a BIDS study, with its runs from fMRIPrep."""

    estimates_trials = True

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("root", type=Path, help="the study's folder")
        add_bids_options(parser)
        add_run_options(parser)
        add_split_options(parser)
        _add_captions_and_flat_map(parser)

    def prepare(self, **options: Any) -> None:
        from fmri_decode.importers.bids.prepare import prepare_bids

        prepare_bids(**options)

    def dry_run(self, **options: Any) -> list[str]:
        from fmri_decode.importers.bids.prepare import prepare_bids

        return prepare_bids(out=None, **options)


class TrialsImporter(Importer):
    """Import one response pattern per trial."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        columns = (
            "subject, betas, row [split, image, caption, labels, stimulus, run, session, group, fold, mask, voxels]"
        )
        parser.add_argument("manifest", type=Path, help=f"TSV or CSV: {columns}")
        add_split_options(parser)
        _add_captions_and_flat_map(parser)

    def prepare(self, **options: Any) -> None:
        from fmri_decode.importers.manifest.trials import prepare_trials

        prepare_trials(**options)

    def dry_run(self, **options: Any) -> list[str]:
        from fmri_decode.importers.manifest.trials import prepare_trials

        return prepare_trials(out=None, **options)


class NsdImporter(Importer):
    """Import the Natural Scenes Dataset, in its own layout or MindEye2's."""

    has_trusted_split = True

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_download_options(parser)
        parser.add_argument(
            "--sessions", type=int, metavar="N", help="train on the first N scan sessions; 1 is one hour"
        )
        parser.add_argument("--test", choices=["shared982", "shared1000"], help="the test images (default shared982)")
        parser.add_argument("--betas", help="their version (default betas_fithrf_GLMdenoise_RR)")
        parser.add_argument(
            "--roi", help="a name in NSD's roi folder (default nsdgeneral), or a NIfTI path with {subject}"
        )
        parser.add_argument(
            "--roi_labels", type=int, nargs="+", metavar="N", help="its values to keep (default: above 0)"
        )
        parser.add_argument("--coco", type=Path, metavar="DIR", help="the folder of COCO's 2017 annotations")

    def prepare(self, **options: Any) -> None:
        from fmri_decode.importers.datasets.nsd.prepare import prepare_nsd

        prepare_nsd(**options)


class Cc2017Importer(Importer):
    """Import CC2017, raw or as MindVideo or NeuroClips package it."""

    has_trusted_split = True
    has_own_cleaning = True

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_download_options(parser)
        parser.add_argument("--clip", type=int, choices=[2, 6], help="seconds per clip (default 6, as in MindShot)")
        parser.add_argument("--vertices", choices=["reliable", "cortex", "flat_map"], help="default: reliable")
        parser.add_argument(
            "--lag", type=float, metavar="SECONDS", help="delay beyond the authors' trimming (default 0)"
        )

    def prepare(self, **options: Any) -> None:
        from fmri_decode.importers.datasets.cc2017.prepare import prepare_cc2017

        prepare_cc2017(**options)


class WebVidImporter(Importer):
    """Import fMRI-WebVid."""

    has_trusted_split = True
    has_own_cleaning = True

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_download_options(parser)

    def prepare(self, **options: Any) -> None:
        from fmri_decode.importers.datasets.webvid import prepare_webvid

        prepare_webvid(**options)


class PhantomImporter(Importer):
    """Simulate subjects, with runs and trials."""

    has_trusted_split = True

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        for name in ("subjects", "runs", "pictures", "voxels"):
            parser.add_argument(f"--{name}", type=int, help=f"how many {name}")
        parser.add_argument("--noise", type=float, help="the noise's standard deviation over the signal's")

    def prepare(self, **options: Any) -> None:
        from fmri_decode.importers.datasets.phantom import prepare_phantom

        prepare_phantom(**options)


def _add_captions_and_flat_map(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--captions", type=Path, metavar="FILE", help=CAPTIONS_HELP)
    parser.add_argument("--flat_map", action="store_true", help="CIFTI as a 256 x 256 flat map of visual cortex")


def _add_download_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("root", type=Path, help="the folder of the download")
    parser.add_argument("--subjects", type=int, nargs="+", metavar="N", help="default: all that are there")
