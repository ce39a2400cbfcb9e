"""A run is a whole analysis: it imports the data, fits and decodes each fold, and reports."""

import itertools
import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from fmri_decode import registry
from fmri_decode.configs import Arguments, Configs, arguments_of
from fmri_decode.configs.metrics import LIGHT_METRICS, metric_specs
from fmri_decode.datamodules.pooling import NothingToPool
from fmri_decode.datamodules.provenance import NO_NEWCOMERS, UnknownSubject
from fmri_decode.distributed import collectives
from fmri_decode.distributed.cores import side_by_side
from fmri_decode.distributed.launch import working_alone
from fmri_decode.distributed.strategies import connect_for_separate_work
from fmri_decode.errors import UserError
from fmri_decode.evaluation.folds import REGIONS, FoldFiles, join_folds
from fmri_decode.evaluation.regions import listed_atlases, region_voxels
from fmri_decode.evaluation.scoring import complete_metrics
from fmri_decode.evaluation.tables.comparison import compare_folders
from fmri_decode.evaluation.tables.formats import markdown
from fmri_decode.evaluation.tables.layout import tables_of
from fmri_decode.inference.model_config import complete_plug_ins
from fmri_decode.io.files import safe_name
from fmri_decode.io.progress import stage
from fmri_decode.lightning_modules.closed_form import ClosedFormTask
from fmri_decode.predictions import FILE_NAME, POOLED
from fmri_decode.splitting.catalogue import Catalogue
from fmri_decode.splitting.planner import NO_FOLDS_ACROSS_TASKS, Plan, Planner
from fmri_decode.store import Kind, Recording, Store
from fmri_decode.store.views import write_view
from fmri_decode.workflows.evaluate import evaluate
from fmri_decode.workflows.fit import FitCommand
from fmri_decode.workflows.job import FITTED, NEW_STORE_FILE, claim, job_of, locked
from fmri_decode.workflows.predict import predict
from fmri_decode.workflows.results import Fitted, Results
from fmri_decode.workflows.sources import STORE_FILE, Source, with_recipe
from fmri_decode.workflows.training import lightning_cli

log = logging.getLogger(__name__)

DECODED = "decoded"
ALL_DATA = "all-data"
REGIONS_FILE = "regions.md"
SET_HERE = ("data.store", "trainer.default_root_dir", "ckpt_path", "trainer.devices", "trainer.num_nodes")
Voxels = Mapping[str, np.ndarray]


def run(
    source: Any,
    out: str | Path,
    config: Configs | Arguments = (),
    folds: int | None = None,
    options: Mapping[str, Any] | None = None,
    *,
    fold_by: Literal["auto", "subject"] = "auto",
    rois: Sequence[str | Path] = (),
    metrics: Sequence[registry.Spec] = LIGHT_METRICS,
    seed: int = 0,
    **import_options: Any,
) -> Results:
    """Run a whole analysis, as `decode-cli run` does: import the data, fit, decode, and write the scores and report.

    If it is interrupted, the same call goes on after the folds that are done. Closed-form fits share the machine's
    cores. Under a launcher such as `srun` or `torchrun`, the fits are dealt to its processes.

    Args:
        source: A BIDS folder, a store, or a manifest of runs or trials as a file or a DataFrame.
        out: The folder to write into. It must be new or empty, or hold this same analysis.
        config: A preset or a YAML file, or several in order. Unless they name a method, the recipe for the data comes
            first.
        folds: Cross-validate in this many folds, in place of the data's own split.
        options: The options of `decode-cli fit` and of the import, without their dashes, as in
            `{"trainer.max_steps": 500, "lag": 0}`.
        fold_by: With `subject`, each fold tests people whom it does not train on.
        rois: Files of atlases or masks, each of whose regions is also decoded alone.
        metrics: The metrics to compute, as names or as dicts of a `name` and options. By default
            `identification`, `shots`, `captions`, `ngrams` and `pixels`.
        seed: The seed of the splits and the fits.
        import_options: The options of the import, such as `lag` or `cross_decode`, may also be given as keywords.

    Returns:
        The `Results`, with the `answer` in words, the `scores` as a DataFrame, and the trained `decoder`.

    Raises:
        UserError: If the data or an option is wrong, or `out` holds something else.
    """
    options = {**(options or {}), **import_options}
    if taken := options.keys() & SET_HERE:
        raise UserError(
            f"`run` sets --{min(taken)} itself, and fits each fold on one device. Leave it out, or use `fit`."
        )
    if fold_by not in ("auto", "subject"):
        raise UserError(f"fold_by is {fold_by!r}. Give auto or subject.")
    data, fit_options = Source.of(source, options)
    arguments = config.with_options(fit_options) if isinstance(config, Arguments) else arguments_of(config, fit_options)
    specs, out = complete_metrics(metric_specs(metrics)), Path(out).expanduser()
    atlases = listed_atlases(rois)
    registry.data_settings(arguments.data_name)  # a mistyped name is refused before the import
    with _without_greetings():
        connect_for_separate_work()
        with collectives.held_by_first(locked(out)):
            analysis = collectives.on_first(
                lambda: _Analysis.begin(data, out, arguments, folds, fold_by == "subject", atlases, seed)
            )
            fits = list(itertools.product([None, *analysis.regions], range(len(analysis.plan.folds))))
            analysis.decode_folds(collectives.dealt(fits))
            collectives.barrier()
            results = collectives.on_first(lambda: analysis.report(specs))
    results.model = analysis.final_model
    return results


@dataclass
class _Analysis:
    """This fits and decodes each fold of a ``plan``, from all voxels and from each of the ``regions``."""

    out: Path
    store: Store
    kind: Kind
    plan: Plan
    arguments: Arguments
    regions: Mapping[str, Voxels]
    seed: int

    @classmethod
    @working_alone()
    def begin(
        cls,
        source: Source,
        out: Path,
        given: Arguments,
        folds: int | None,
        by_subject: bool,
        rois: list[str],
        seed: int,
    ) -> "_Analysis":
        """Import the data, plan its folds, and claim ``out``."""
        imported, is_asked = out / NEW_STORE_FILE, folds is not None or by_subject
        if is_asked and source.options.get("cross_decode"):
            raise UserError(NO_FOLDS_ACROSS_TASKS)
        try:
            store = source.open(imported, seed, for_folds=is_asked)
            kind, arguments = with_recipe(store, given)
            plan = Plan(None, [list(store.recordings())])
            if is_asked or any(recording.fold and recording.is_drawn for recording in store.whole_recordings()):
                plan = Planner(Catalogue.of(store, kind), seed).folds(folds, by_subject)
            elif not any(recording.shots for recording in store.recordings("test", kind)):
                raise UserError(f"the data has no labelled {kind} in test. Add some, or cross-validate with --folds.")
            for recordings in plan.folds:
                _check_newcomers(store, recordings, arguments)
            regions = region_voxels(rois, store) if rois else {}
            claim(out, job_of(store, arguments, [folds, "subject"] if by_subject else folds, seed, regions))
            store = Store(imported.replace(out / STORE_FILE)) if imported.exists() else store
        finally:
            imported.unlink(missing_ok=True)
        defaults = {"data.cache_dir": out.resolve() / "cache", "trainer.enable_model_summary": False}
        arguments = replace(arguments, methods=[*arguments_of((), defaults).overlays, *arguments.methods])
        return cls(out, store, kind, plan, arguments.with_options({"seed_everything": seed}), regions, seed)

    @working_alone()
    def decode_folds(self, fits: Sequence[tuple[str | None, int]]) -> None:
        """Fit and decode each (region, fold). A network uses all the cores by itself, and shows its own progress."""
        tasks = complete_plug_ins(self.arguments.merged()["model"])["tasks"].values()
        is_closed_form = all(issubclass(registry.lookup("task", task["name"]), ClosedFormTask) for task in tasks)
        to_fit = {}
        for region, fold in fits:
            if (self._files(region, fold)[0].predictions.parent / FITTED).exists():
                self._decode_fold(region, fold)
            else:
                name = f"fold {fold + 1} of {len(self.plan.folds)}"
                to_fit[f"region {region}, {name}" if region else name] = region, fold
        side_by_side(lambda fit: self._decode_fold(*fit), to_fit, is_closed_form)

    def _decode_fold(self, region: str | None, fold: int) -> None:
        """Fit and decode one fold from a region's voxels or from all, unless that is done already."""
        (alone, pooled), recordings = self._files(region, fold), self.plan.folds[fold]
        folder, scheme = alone.predictions.parent, self.plan.scheme
        notes = [f"fold {fold + 1} of {len(self.plan.folds)}, by {scheme}"] if scheme else self.store.notes
        if (folder / FITTED).exists():
            # The same job can be divided otherwise by another release, and folds of two plans would overlap.
            if list(Store(alone.store).recordings()) != recordings:
                raise UserError(f"{folder} was fitted on other folds than these. Choose another --out.")
            log.info("%s is fitted already.", folder)
        else:
            log.info("Fitting %s%s", folder, f" of {len(self.plan.folds)}" if scheme else "")
            if alone.store != self.store.path:
                write_view(self.store, alone.store, recordings, notes, self.regions[region] if region else None)
            self._fit(folder, alone.store)
        options: dict[str, Any] = {}
        try:
            _predict(folder, alone, options)
        except UnknownSubject:  # only the fit shows whether the subjects' maps carry over to another person
            trained, tested = _subjects_in(recordings)
            if not trained & tested:
                raise
            log.warning(
                "%s cannot be decoded by the others' maps, and are left out.", ", ".join(sorted(tested - trained))
            )
            _predict(folder, alone, options := {"data.subjects": sorted(trained)})
        with suppress(NothingToPool):
            _predict(folder, pooled, options | {"pool": True})

    @working_alone()
    def report(self, metrics: Sequence[registry.Spec]) -> Results:
        """Join and score the folds of each region, and then those of all voxels, whose report shows the others."""
        named = {f"region {region}": region for region in self.regions}
        of_regions = side_by_side(lambda region: self._scored(region, metrics), named)
        regions = dict(zip(self.regions, of_regions, strict=True))
        results = self._scored(None, metrics)
        results.regions = regions
        if regions:
            folders = [self.out, *(of_region.folder for of_region in regions.values())]
            tables = tables_of(compare_folders(folders, ["(all voxels)", *regions], None))
            (self.out / REGIONS_FILE).write_text("\n\n".join(map(markdown, tables)) + "\n", encoding="utf-8")
        return results

    def final_model(self) -> Fitted:
        """Give the model of a hold-out or, after folds, fit one on all the data."""
        if not self.plan.scheme:
            return Fitted(self.out, self.store.path)
        folder = self.out / ALL_DATA
        if not (folder / FITTED).exists():
            recordings = Planner(Catalogue.of(self.store, self.kind), self.seed).without_test()
            write_view(self.store, folder / STORE_FILE, recordings, ["all the labelled data, with no test"])
            with _without_greetings():
                self._fit(folder, folder / STORE_FILE)
        return Fitted(folder, folder / STORE_FILE)

    def _fit(self, folder: Path, store: Path) -> None:
        where = {"data.store": store, "trainer.default_root_dir": folder, "overwrite": True}
        lightning_cli.run(FitCommand, self.arguments.with_options(where))
        (folder / FITTED).touch()

    def _scored(self, region: str | None, metrics: Sequence[registry.Spec]) -> Results:
        """Join the folds' predictions in a region's folder and in its `pooled`, and evaluate both."""
        files = [self._files(region, fold) for fold in range(len(self.plan.folds))]
        pooled = [of_viewers for _, of_viewers in files if (of_viewers.predictions / FILE_NAME).exists()]
        out, place, of_pooled = self._folder(region), f"Region {region}" if region else "All voxels", None
        join_folds(out, [of_subjects for of_subjects, _ in files], self.store, self.plan.scheme, place)
        if len(pooled) == len(files):
            title = f"{place}, viewers pooled" if region else "Viewers pooled"
            join_folds(out / POOLED, pooled, self.store, self.plan.scheme, title)
            with stage("the pooled viewers"):
                of_pooled = evaluate(out / POOLED, self.store, metrics)
        elif pooled:
            log.warning("Only %d of the folds have viewers to pool, so there is no pooled report.", len(pooled))
        else:
            shutil.rmtree(out / POOLED, ignore_errors=True)
        return Results(out, evaluate(out, self.store, metrics).metrics, of_pooled)

    def _folder(self, region: str | None) -> Path:
        return self.out / REGIONS / safe_name(region) if region else self.out

    def _files(self, region: str | None, fold: int) -> tuple[FoldFiles, FoldFiles]:
        """Say where a fold's store and predictions lie: those of each subject alone, and those of viewers pooled."""
        out, name = self._folder(region), f"fold-{fold + 1}" if self.plan.scheme else None
        folder = out / name if name else out
        store = folder / STORE_FILE if name or region else self.store.path
        return FoldFiles(folder / DECODED, store), FoldFiles(out / POOLED / (name or DECODED), store)


def _subjects_in(recordings: Sequence[Recording]) -> tuple[set[str], set[str]]:
    """Give the subjects who are trained on, and those who are tested."""
    return {r.subject for r in recordings if r.split == "train"}, {r.subject for r in recordings if r.split == "test"}


def _check_newcomers(store: Store, recordings: Sequence[Recording], arguments: Arguments) -> None:
    """Refuse, before any fit, test subjects with no training data whom no fit could decode."""
    (trained, tested), config = _subjects_in(recordings), arguments.merged()
    chosen = set(config.get("data", {}).get("subjects") or store.subjects)
    if not (newcomers := (tested & chosen) - trained):
        return
    subjects = [store.subjects[name] for name in (trained | tested) & chosen]
    is_one_space = len(trained & chosen) > 1 and len({(s.n_voxels, s.layout_key) for s in subjects}) == 1
    tasks = complete_plug_ins(config["model"])["tasks"].values()
    if not (is_one_space and all(registry.lookup("task", task["name"]).decodes_new_subjects for task in tasks)):
        raise UserError(f"subject {min(newcomers)!r} is tested, and has no training data. {NO_NEWCOMERS}")


def _predict(model: Path, files: FoldFiles, options: Mapping[str, Any]) -> None:
    if not (files.predictions / FILE_NAME).exists():
        predict(model, files.store, files.predictions, options)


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
