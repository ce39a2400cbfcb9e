"""This module does the work of `decode-cli run`: it imports the data, fits and decodes each fold, and reports."""

import itertools
import json
import logging
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fmri_decode import configs, registry
from fmri_decode.commands.common.metric_options import metric_specs
from fmri_decode.commands.fit import FitCommand
from fmri_decode.commands.predict import PredictCommand
from fmri_decode.commands.run.sources import Source
from fmri_decode.commands.training import lightning_cli
from fmri_decode.commands.training.resolution import data_settings
from fmri_decode.datamodules.pooling import NothingToPool
from fmri_decode.distributed import collectives
from fmri_decode.distributed.launch import working_alone
from fmri_decode.distributed.strategies import connect_for_separate_work
from fmri_decode.errors import UserError
from fmri_decode.evaluation.compare import as_text, compare
from fmri_decode.evaluation.evaluate import evaluate
from fmri_decode.evaluation.folds import REGIONS, FoldFiles, join_folds
from fmri_decode.evaluation.regions import region_voxels
from fmri_decode.evaluation.report.terminal import describe
from fmri_decode.evaluation.scoring import complete_metrics
from fmri_decode.importers.folds import FoldPlan, holds_fold, plan_folds, write_fold
from fmri_decode.inference.model_config import complete_plug_ins
from fmri_decode.io.files import exclusive, file_digest, safe_name, write_json
from fmri_decode.predictions import FILE_NAME, POOLED
from fmri_decode.store import Kind, Store, content_key

log = logging.getLogger(__name__)

RECIPES: dict[Kind, str] = {"runs": "video-small", "trials": "image-small"}
JOB_FILE, STORE_FILE, LOCK, FITTED, DECODED = "job.json", "store.h5", ".lock", ".fitted", "decoded"
NEW_STORE_FILE = f".new.{STORE_FILE}"
SET_HERE = ("--data.store", "--trainer.default_root_dir", "--ckpt_path", "--trainer.devices", "--trainer.num_nodes")
QUIET = ["--trainer.enable_model_summary", "false"]


def analyse(
    source: Source,
    out: Path,
    folds: int | None,
    rois: Sequence[str],
    metrics: list[str],
    seed: int,
    options: Sequence[str],
) -> None:
    """Import, fit, decode and evaluate into ``out``. The same command goes on after the folds that are done.

    ``options`` are `--config` and whatever else `fit` takes. Under a launcher, the fits are dealt to its processes.
    """
    specs = complete_metrics(metric_specs(metrics))
    if taken := [option for option in options if option.partition("=")[0] in SET_HERE]:
        raise UserError(f"`run` sets {taken[0]} itself, and fits each fold on one device. Leave it out, or use `fit`.")
    data_settings(configs.read_arguments(options).data_name)  # a mistyped config is refused before the import
    with _without_greetings():
        connect_for_separate_work()
        with collectives.held_by_first(_locked(out)):
            path, plan, fit_options, regions = collectives.on_first(
                lambda: _prepare(source, out, folds, rois, seed, options)
            )
            analysis = _Analysis(Store(path), plan, fit_options, specs, out / "cache")
            folders = {region: out / REGIONS / safe_name(region) for region in regions}
            voxels_of = {out: None} | {folder: regions[region] for region, folder in folders.items()}
            fits = collectives.dealt(list(itertools.product(voxels_of, range(analysis.n_folds))))
            with working_alone():
                for folder, fold in fits:
                    analysis.decode_fold(folder, fold, voxels_of[folder])
            collectives.barrier()
            collectives.on_first(lambda: _report(analysis, out, folders))


@contextmanager
def _locked(out: Path) -> Iterator[None]:
    # An import that was interrupted leaves these, and no job yet.
    leftovers = {out / LOCK, out / NEW_STORE_FILE, out / f".{NEW_STORE_FILE}.partial"}
    if out.exists() and not (out / JOB_FILE).exists() and (out.is_file() or set(out.iterdir()) - leftovers):
        raise UserError(f"{out} is not an empty folder, nor one that `run` began. Choose another --out.")
    with exclusive(out / LOCK, f"another `run` is writing to {out}. Choose another --out."):
        yield


@working_alone()
def _prepare(
    source: Source, out: Path, folds: int | None, rois: Sequence[str], seed: int, options: Sequence[str]
) -> tuple[Path, FoldPlan | None, list[str], Mapping[str, Mapping[str, np.ndarray]]]:
    """Import the data and claim ``out``. Returns the store's path, its folds, the options of a fit and the regions."""
    imported = out / NEW_STORE_FILE
    try:
        store = source.open(imported, seed, whole=folds is not None)
        kind, fit_options = _with_recipe(store, options)
        plan = None if folds is None else plan_folds(store, kind, folds, seed)
        if plan is None and not any(recording.shots for recording in store.recordings("test", kind)):
            raise UserError(f"{source.path} has no labelled {kind} in test. Add some, or cross-validate with --folds.")
        regions = region_voxels(rois, store) if rois else {}
        _claim(out, _job(store, fit_options, folds, seed, regions))
        path = imported.replace(out / STORE_FILE) if imported.exists() else store.path
        return path, plan, ["--seed_everything", str(seed), *fit_options], regions
    finally:
        imported.unlink(missing_ok=True)


@working_alone()
def _report(analysis: "_Analysis", out: Path, regions: Mapping[str, Path]) -> None:
    """Join and score the folds of all voxels, and those in each region's folder."""
    analysis.join(out, None)
    if pooled := analysis.score_pooled(out):
        print(f"\nVIEWERS POOLED\n{describe(pooled)}")
    for region, folder in regions.items():
        analysis.join(folder, region)
        analysis.score_pooled(folder)
        evaluate(folder, analysis.store, analysis.metrics)
    print(f"\nEACH SUBJECT ALONE\n{describe(evaluate(out, analysis.store, analysis.metrics))}")
    if regions:
        table = as_text(compare([out, *regions.values()], ["(all voxels)", *regions], None), "markdown")
        (out / "regions.md").write_text(f"{table}\n", encoding="utf-8")
        scores_table = table.partition("\n\n")[0]
        print(f"\n{scores_table}\nPaired tests of the regions are in {out / 'regions.md'}")
    print(f"\nOpen {(out / 'report.html').resolve().as_uri()}")


@dataclass
class _Analysis:
    """This fits and decodes each fold of a ``plan`` or, with none, the store's own split."""

    store: Store
    plan: FoldPlan | None
    fit_options: list[str]
    metrics: list[dict[str, Any]]
    cache: Path

    @property
    def n_folds(self) -> int:
        return len(self.plan) if self.plan else 1

    def decode_fold(self, out: Path, fold: int, voxels: Mapping[str, np.ndarray] | None) -> None:
        """Fit and decode one fold from a region's ``voxels`` or from all, unless that is done already."""
        alone, pooled = self._files(out, fold, is_region=voxels is not None)
        folder, store = alone.predictions.parent, alone.store
        if (folder / FITTED).exists():
            # The same job can be divided otherwise by another release, and folds of two plans would overlap.
            if self.plan and not holds_fold(store, self.plan, fold):
                raise UserError(f"{folder} was fitted on other folds than these. Choose another --out.")
            log.info("%s is fitted already.", folder)
        else:
            log.info("Fitting %s%s", folder, f" of {len(self.plan)}" if self.plan else "")
            if store != self.store.path:
                write_fold(self.store, self.plan, fold, store, voxels)
            where = ["--data.store", str(store), "--trainer.default_root_dir", str(folder), "--overwrite"]
            lightning_cli.run(FitCommand, ["--data.cache_dir", str(self.cache), *QUIET, *self.fit_options, *where])
            (folder / FITTED).touch()
        _predict(folder, alone)
        with suppress(NothingToPool):
            _predict(folder, pooled, "--pool")

    def join(self, out: Path, region: str | None) -> None:
        """Join the folds' predictions in ``out`` and its `pooled`."""
        files = [self._files(out, fold, is_region=region is not None) for fold in range(self.n_folds)]
        alone = [of_subjects for of_subjects, _ in files]
        pooled = [of_viewers for _, of_viewers in files if (of_viewers.predictions / FILE_NAME).exists()]
        scheme, place = self.plan.scheme if self.plan else None, f"Region {region}" if region else "All voxels"
        join_folds(out, alone, self.store, scheme, place)
        if len(pooled) == len(alone):
            join_folds(
                out / POOLED, pooled, self.store, scheme, f"{place}, viewers pooled" if region else "Viewers pooled"
            )
        elif pooled:
            log.warning("Only %d of the folds have viewers to pool, so there is no pooled report.", len(pooled))
        else:
            shutil.rmtree(out / POOLED, ignore_errors=True)

    def score_pooled(self, out: Path) -> dict[str, Any] | None:
        """Evaluate the pooled viewers, if every fold had some."""
        return evaluate(out / POOLED, self.store, self.metrics) if (out / POOLED / FILE_NAME).exists() else None

    def _files(self, out: Path, fold: int, is_region: bool) -> tuple[FoldFiles, FoldFiles]:
        """Say where a fold's store and predictions lie: those of each subject alone, and those of viewers pooled."""
        name = f"fold-{fold + 1}"
        folder = out / name if self.plan else out
        store = folder / STORE_FILE if self.plan or is_region else self.store.path
        return FoldFiles(folder / DECODED, store), FoldFiles(out / POOLED / (name if self.plan else DECODED), store)


@contextmanager
def _without_greetings() -> Iterator[None]:
    """Keep Lightning from announcing its seed and its devices again for every fold."""
    loggers = {logger: logger.level for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric"))}
    for logger in loggers:
        logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        for logger, level in loggers.items():
            logger.setLevel(level)


def _predict(model: Path, files: FoldFiles, *options: str) -> None:
    if not (files.predictions / FILE_NAME).exists():
        checkpoint = model / "checkpoints" / "best.ckpt"
        where = ["--ckpt_path", str(checkpoint), "--data.store", str(files.store), "--out", str(files.predictions)]
        lightning_cli.run(PredictCommand, [*where, *options])


def _with_recipe(store: Store, options: Sequence[str]) -> tuple[Kind, list[str]]:
    """Decide between the store's runs and trials, and put their recipe first unless the options name a method."""
    given = configs.read_arguments(options, verbatim=["--data.prefer"])
    config = given.merged(data_settings(given.data_name))
    prefer = config.get("data", {}).get("prefer", "runs")
    labelled = [kind for kind in RECIPES if any(recording.shots for recording in store.recordings(kind=kind))]
    if not labelled:
        raise UserError("nothing in the data is labelled. Give each run its events, or each trial its stimulus.")
    kind = prefer if prefer in labelled else labelled[0]
    # Every method names its encoder. An overlay, such as a data set's settings, does not.
    if "encoder" not in config.get("model", {}):
        log.info("Using the recipe %s, for %s.", RECIPES[kind], kind)
        options = ["--config", RECIPES[kind], *options]
        config, _ = configs.gather(options)
    renderer = complete_plug_ins(config["model"])["renderer"]["name"]
    # Without pictures these draw nothing, which every fold would otherwise announce.
    if not len(store.picture_keys) and registry.lookup("renderer", renderer).needs_training_pictures:
        options = [*options, "--model.renderer", "none"]
    return kind, list(options)


def _job(
    store: Store,
    fit_options: Sequence[str],
    folds: int | None,
    seed: int,
    regions: Mapping[str, Mapping[str, np.ndarray]],
) -> dict[str, Any]:
    """List all that decides the predictions, so that only the same job is resumed."""
    config, others = configs.gather(fit_options)
    voxels = {region: {s: content_key(columns) for s, columns in each.items()} for region, each in regions.items()}
    captions = content_key(json.dumps([stimulus.captions for stimulus in store.stimuli]).encode())
    data = [store.fingerprint, captions, *_text_digests([config, others])]
    job = {"data": data, "options": [config, others], "folds": folds, "seed": seed}
    return json.loads(json.dumps(job | {"regions": voxels}, default=str))


def _text_digests(options: Any) -> list[str]:
    """Give the digest of each text file that the nested ``options`` name, such as the writer's further text."""
    if isinstance(options, dict | list):
        values = options.values() if isinstance(options, dict) else options
        return [digest for value in values for digest in _text_digests(value)]
    value = re.sub(r"^--[^=]+=", "", str(options))
    if value.lower().endswith(".txt") and (path := Path(value).expanduser()).is_file():
        return [file_digest(path).hex()]
    return []


def _claim(out: Path, job: dict[str, Any]) -> None:
    """Record the job. An earlier one in the folder must be the same, unless it never got as far as a fitted model."""
    if (out / JOB_FILE).exists() and any([*out.glob(FITTED), *out.glob(f"fold-*/{FITTED}")]):
        earlier = json.loads((out / JOB_FILE).read_bytes())
        # Regions may be added or left out, but one name must keep its voxels.
        regions = earlier["regions"] | job["regions"]
        changed = [key for key in job if key != "regions" and job[key] != earlier[key]]
        if any(earlier["regions"].get(name, voxels) != voxels for name, voxels in job["regions"].items()):
            changed.append("regions")
        if changed:
            what = "data or captions" if changed[0] == "data" else changed[0]
            raise UserError(f"{out} holds a run with other {what}. Repeat that command, or choose another --out.")
        job = job | {"regions": regions}
    write_json(out / JOB_FILE, job)
