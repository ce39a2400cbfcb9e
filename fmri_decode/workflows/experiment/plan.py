"""Turn an experiment into its cells, and those into steps."""

import functools
import itertools
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from fmri_decode import configs, registry
from fmri_decode.errors import UserError, located
from fmri_decode.io.files import write_json
from fmri_decode.registry.files import PlugInFile
from fmri_decode.store import Kind, Store
from fmri_decode.store.views import write_view
from fmri_decode.workflows.experiment.file import Data, Experiment, Layer, Method
from fmri_decode.workflows.experiment.steps import Candidate, Config, Fit, Part, Scoring, Step, TunedScoring, key_of

OF_PREDICT = "predict."
FOLDS_SEED = 0
"""All seeds of a method share their folds, so that any two cells are tested on the same items."""


@dataclass(frozen=True)
class Cell:
    """This is one method on one data set with one seed. Its last ``step`` scores the test."""

    data: str
    method: str
    seed: int
    step: Scoring | TunedScoring

    @property
    def scoring(self) -> Scoring | None:
        """Give the scoring of the test, unless a grid's winner is yet to be chosen."""
        return self.step.test if isinstance(self.step, TunedScoring) else self.step


@dataclass
class Plan:
    """These are an ``experiment``'s cells. Its relative paths start from ``home``."""

    experiment: Experiment
    home: Path
    out: Path
    plug_ins: list[PlugInFile]
    is_rehearsal: bool
    cells: list[Cell] = field(default_factory=list)


def waves(cells: Iterable[Cell]) -> list[list[Step]]:
    """Group the steps that the ``cells`` still lack, so that each needs only those of earlier groups."""

    @functools.cache
    def depth(step: Step) -> int:
        """Give -1 for a step that is done, and else the length of the longest chain of others before it."""
        if step.record:
            return -1
        lacking[step.key] = step
        return 1 + max(map(depth, step.needs), default=-1)

    lacking: dict[str, Step] = {}
    for cell in cells:
        depth(cell.step)
    return [list(wave) for _, wave in itertools.groupby(sorted(lacking.values(), key=depth), depth)]


class Setting(Protocol):
    """This says which stores and configs really run: the user's own, or those of a rehearsal."""

    def store(self, data: Data) -> Path: ...
    def config(self, config: Config) -> Config: ...
    def metrics(self, metrics: list[Any]) -> list[Any]: ...


class AsGiven:
    """This is the `Setting` of a real run."""

    def store(self, data: Data) -> Path:
        return Path(data.store).expanduser().resolve()

    def config(self, config: Config) -> Config:
        return config

    def metrics(self, metrics: list[Any]) -> list[Any]:
        return metrics


class Planner:
    """This makes the cells of an ``experiment``, with its home as the working folder. Equal steps become one."""

    def __init__(self, experiment: Experiment, out: Path, setting: Setting) -> None:
        self._experiment, self._out, self._setting = experiment, out, setting
        self._metrics = setting.metrics(experiment.metrics)
        self._fits: dict[str, Fit] = {}
        self._open, self._folds = functools.cache(Store), functools.cache(self._write_folds)
        self._content_of, self._read = functools.cache(self._hash_content), functools.cache(configs.read_with_role)

    def cells(self, data_name: str) -> list[Cell]:
        """List the cells of one data set."""
        cells = []
        for name in self._experiment.methods_on(data_name):
            with located(f"{name} on {data_name}"):
                cells += self._of_method(data_name, name)
        return cells

    def _of_method(self, data_name: str, method_name: str) -> list[Cell]:
        data, method = self._experiment.data[data_name], self._experiment.methods[method_name]
        store, seeds = self._setting.store(data), self._experiment.seeds
        points = [dict(zip(method.grid, values, strict=True)) for values in itertools.product(*method.grid.values())]
        kind = self._kind(store, self._config(data, method, method.stages[-1], points[0], store))
        scheme, folds = self._folds(store, kind, data.folds, data.fold_by)
        common: dict[str, Any] = {"out": self._out, "slurm": self._experiment.slurm | method.slurm}

        def name(seed: int, *details: object) -> str:
            return ", ".join(map(str, filter(None, [f"{method_name} on {data_name}", f"seed {seed}", *details])))

        def parts(fold: Path, point: dict[str, Any], seed: int) -> list[Part]:
            stages = [self._config(data, method, stage, point, store) for stage in method.stages]
            found = []
            are_apart = list(itertools.accumulate((s.per_subject or method.per_subject for s in method.stages), max))
            for tested in self._subjects(fold, kind, stages[-1]) if are_apart[-1] else [None]:
                fit = None
                for number, config in enumerate(stages, 1):
                    subject = tested if are_apart[number - 1] else None
                    own = {"seed_everything": seed} | ({"data": {"subjects": [subject]}} if subject else {})
                    details = scheme and fold.stem, subject, stages[1:] and f"stage {number}", point
                    fit = Fit(
                        name=f"fit {name(seed, *details)}",
                        config=configs.merge(self._setting.config(config), own),
                        store=fold,
                        data_key=self._content_of(fold, self._setting.config(config)["data"].get("captions")),
                        parent=fit,
                        spares_validation=bool(point) and number == len(stages),
                        **common,
                    )
                    fit = self._fits.setdefault(fit.key, fit)
                assert fit is not None
                found.append(Part(fit, tested, self._decoding(data, method, point, stages[-1], seed)))
            return found

        # A method's own captions are only its training targets. All methods are scored against the data set's.
        of_data = configs.arguments_of(data.config, self._experiment.options | data.options).merged().get("data", {})
        captions = self._setting.config({"model": {}, "data": of_data})["data"].get("captions")
        truth: dict[str, Any] = {"store": store, "captions": captions, "truth_key": self._content_of(store, captions)}
        scoring = functools.partial(Scoring, scheme=scheme, metrics=self._metrics, **truth, **common)
        steps: list[Scoring | TunedScoring]
        if method.choose_by:

            def candidate(fold: Path, point: dict[str, Any]) -> Candidate:
                names = {seed: f"validate {name(seed, scheme and fold.stem, point)}" for seed in seeds}
                return Candidate(
                    point, {s: scoring(name=names[s], parts=parts(fold, point, s), split="val") for s in seeds}
                )

            grid = [[candidate(fold, point) for point in points] for fold in folds]
            steps = [
                TunedScoring(name=f"test {name(seed)}", folds=grid, choose_by=method.choose_by, seed=seed, **common)
                for seed in seeds
            ]
        else:
            steps = [scoring(name=f"test {name(s)}", parts=[p for f in folds for p in parts(f, {}, s)]) for s in seeds]
        return [Cell(data_name, method_name, seed, step) for seed, step in zip(seeds, steps, strict=True)]

    def _config(self, data: Data, method: Method, stage: Layer, point: Mapping[str, Any], store: Path) -> Config:
        """Merge a stage's config: the presets in the order that their roles ask for, and then the options."""
        files = [name for name in (*method.config, *stage.config, *data.config) if self._read(name)[1] != "decoding"]
        files.sort(key=lambda name: self._read(name)[1] == "data_variant")
        given = configs.arguments_of(files, self._experiment.options)
        of_fit = {name: value for name, value in point.items() if not name.startswith(OF_PREDICT)}
        for options in (data.options, method.options, stage.options, of_fit):
            given = given.with_options(options)
        defaults: Config = {"data": {"cache_dir": str(self._out / "cache")}, "trainer": {"enable_model_summary": False}}
        if "encoder" not in given.merged().get("model", {}):
            given = given.after(configs.RECIPES[self._kind(store, given.merged())])
        if given.data_name:
            defaults["data"]["name"] = given.data_name
        return configs.merge(defaults, given.merged(registry.data_settings(given.data_name)))

    def _decoding(self, data: Data, method: Method, point: Mapping[str, Any], fitted: Config, seed: int) -> Config:
        """Give the options of `predict`."""
        named = (name for layer in (method, *method.stages, data) for name in layer.config)
        files = [*(name for name in named if self._read(name)[1] == "decoding"), *method.predict.config]
        chosen = {name.removeprefix(OF_PREDICT): value for name, value in point.items() if name.startswith(OF_PREDICT)}
        own = configs.arguments_of(files, method.predict.options | chosen).merged()
        model = self._setting.config(configs.merge(fitted, own))["model"]
        stated = {"renderer": model.get("renderer"), "decoding_seed": model.get("decoding_seed", seed)}
        return own | {"model": own.get("model", {}) | stated}

    def _kind(self, store: Path, config: Config) -> Kind:
        if not (kind := self._open(store).kind_to_train(config.get("data", {}).get("prefer", "runs"))):
            raise UserError(f"{store} has no training data. Prepare it with labelled rows in train.")
        return kind

    def _subjects(self, fold: Path, kind: Kind, config: Config) -> Sequence[str | None]:
        store = self._open(fold).with_subjects(self._setting.config(config)["data"].get("subjects"))
        tested = sorted(subject for subject in store.subjects if store.select("test", kind, subject))
        if lacking := [subject for subject in tested if not store.select("train", kind, subject)]:
            raise UserError(f"subject {lacking[0]!r} has no training data for a model of their own.")
        if not tested:
            raise UserError(f"{fold} has no test. Give the data set `folds`.")
        return list(tested)

    def _hash_content(self, path: Path, captions: str | None) -> str:
        store = Store(path, captions)
        return key_of(store.fingerprint, [stimulus.captions for stimulus in store.stimuli])

    def _write_folds(self, path: Path, kind: Kind, n_folds: int | None, fold_by: str) -> tuple[str | None, list[Path]]:
        """Give the name of the scheme and the folds' views or, where none are asked for, None and the store itself."""
        if not n_folds and fold_by == "auto":
            return None, [path]
        store = self._open(path)
        # A view names its store by a relative path, so new ones are needed when either has moved.
        place = os.path.relpath(path, self._out)
        listing = self._out / "folds" / key_of(store.fingerprint, place, kind, n_folds, fold_by) / "folds.json"
        if not listing.exists():
            from fmri_decode.splitting import planner
            from fmri_decode.splitting.catalogue import Catalogue

            plan = planner.Planner(Catalogue.of(store, kind), FOLDS_SEED).folds(n_folds, fold_by == "subject")
            for number, recordings in enumerate(plan.folds, 1):
                notes = [f"fold {number} of {len(plan.folds)}, by {plan.scheme}"]
                write_view(store, listing.with_name(f"fold-{number}.h5"), recordings, notes)
            write_json(listing, [plan.scheme, len(plan.folds)])
        scheme, count = json.loads(listing.read_bytes())
        return scheme, [listing.with_name(f"fold-{number}.h5") for number in range(1, count + 1)]
