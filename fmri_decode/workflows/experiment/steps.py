"""Define the steps of an experiment. Each has a folder that is named by a hash of all that decides its result.

A step that has changed is therefore a new one, and one that several cells need is done once. Asking for a step's state
imports no torch.
"""

import hashlib
import json
import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from fmri_decode import configs, registry
from fmri_decode.distributed.launch import is_first
from fmri_decode.errors import UserError
from fmri_decode.io.files import file_digest, write_json
from fmri_decode.predictions import FILE_NAME

DONE_FILE = "done.json"
FAILED_FILE = "failed.txt"
LOG_FILE = "log.txt"
MAX_HASHED_BYTES = 64 << 20
Config = dict[str, Any]


def key_of(*decisive: Any) -> str:
    """Hash JSON values."""
    return hashlib.sha256(json.dumps(decisive, sort_keys=True, default=str).encode()).hexdigest()[:16]


def what_it_names(options: Any) -> list[Any]:
    """Identify the plug-ins and the files that nested ``options`` name, so that an edit to one is a change."""

    def files(value: Any) -> Iterable[Any]:
        if isinstance(value, dict | list):
            for part in value.values() if isinstance(value, dict) else value:
                yield from files(part)
        elif isinstance(value, str) and "." in value and os.path.isfile(path := os.path.expanduser(value)):
            status = os.stat(path)
            yield (
                file_digest(Path(path)).hex()
                if status.st_size < MAX_HASHED_BYTES
                else [status.st_size, status.st_mtime]
            )

    return [registry.versions(options), sorted(map(str, files(options)))]


@dataclass(eq=False, kw_only=True)
class Step:
    """This is one job. ``name`` is for people, and ``slurm`` has its resources."""

    name: str
    out: Path
    slurm: dict[str, Any]

    @property
    def needs(self) -> Sequence["Step"]:
        """List the steps that must be done first."""
        raise NotImplementedError

    @property
    def key(self) -> str:
        """Hash all that decides the result."""
        raise NotImplementedError

    @property
    def folder(self) -> Path:
        """Give the folder with its log and its results."""
        raise NotImplementedError

    @property
    def record(self) -> dict[str, Any] | None:
        """Read what the step recorded when it was done, or give None if it is not."""
        path = self.folder / DONE_FILE
        record = json.loads(path.read_bytes()) if path.exists() else {}
        return record if record.get("key") == self.key else None

    @property
    def failure(self) -> str | None:
        """Say why its last attempt failed, if it did."""
        path = self.folder / FAILED_FILE
        return path.read_text(encoding="utf-8") if path.exists() else None

    def run(self) -> None:
        """Do the work, or go on with it, and record that it is done."""
        started, facts = time.monotonic(), self._work()
        if is_first():
            write_json(self.folder / DONE_FILE, {"key": self.key, "seconds": time.monotonic() - started} | facts)

    def _work(self) -> dict[str, Any]:
        raise NotImplementedError


@dataclass(eq=False, kw_only=True)
class Fit(Step):
    """This fits a ``config`` on a ``store``, whose content ``data_key`` stands for, from any ``parent``'s weights.

    A fit that ``spares_validation`` can be judged on that split, which a recipe would otherwise learn from.
    """

    config: Config
    store: Path
    data_key: str
    parent: "Fit | None" = None
    spares_validation: bool = False

    @property
    def needs(self) -> Sequence[Step]:
        return [self.parent] if self.parent else []

    @cached_property
    def key(self) -> str:
        options = configs.flattened(self.config)
        decisive = {name: value for name, value in options if not name.startswith(configs.NO_BEARING_ON_WEIGHTS)}
        trained = self.config | {"model": self.config["model"] | {"renderer": None}}
        return key_of(
            decisive, what_it_names(trained), self.data_key, self.parent and self.parent.key, self.spares_validation
        )

    @property
    def folder(self) -> Path:
        return self.out / "fits" / self.key

    def _work(self) -> dict[str, Any]:
        from fmri_decode.inference.model_config import complete_plug_ins
        from fmri_decode.workflows.fit import FitCommand
        from fmri_decode.workflows.training import lightning_cli

        options: dict[str, Any] = {"data.store": self.store, "trainer.default_root_dir": self.folder}
        if self.parent:
            options["init_from"] = self.parent.folder
        tasks = complete_plug_ins(self.config["model"])["tasks"] if self.spares_validation else {}
        spared = {
            f"model.tasks.{label}.fits_validation": False for label, t in tasks.items() if t.get("fits_validation")
        }
        lightning_cli.run(
            FitCommand, configs.arguments_of((), self.config).with_options(options | spared), goes_on=True
        )
        return {"spared_validation": bool(spared)}

    def run(self) -> None:
        super().run()
        if is_first():  # only resuming needs it, and it is half of the folder
            (self.folder / "checkpoints" / "last.ckpt").unlink(missing_ok=True)


@dataclass(frozen=True)
class Part:
    """This is the model of one fold and, if each has their own, of one ``subject``. ``decoding`` is for `predict`."""

    fit: Fit
    subject: str | None
    decoding: Config


@dataclass(eq=False, kw_only=True)
class Scoring(Step):
    """This decodes a ``split`` with the models of all ``parts``, and scores the predictions as one.

    ``store`` is the data set's own, of which the folds of this ``scheme`` are views. ``captions`` names the set
    that is true, and ``truth_key`` stands for it.
    """

    parts: Sequence[Part]
    store: Path
    scheme: str | None
    metrics: list[Any]
    captions: str | None
    truth_key: str
    split: str = "test"

    @property
    def needs(self) -> Sequence[Step]:
        return [part.fit for part in self.parts]

    @cached_property
    def key(self) -> str:
        return key_of(self.folder.name, self.truth_key, self.metrics, what_it_names(self.metrics))

    @cached_property
    def folder(self) -> Path:
        """Leave the metrics out of its name, so that other ones need no new predictions."""
        parts = [[part.fit.key, part.decoding, what_it_names(part.decoding)] for part in self.parts]
        return self.out / "decoded" / key_of(parts, self.split)

    def _work(self) -> dict[str, Any]:
        from fmri_decode.evaluation.folds import FoldFiles, join_folds
        from fmri_decode.evaluation.report.scores import sort_scores
        from fmri_decode.store import Store
        from fmri_decode.workflows.evaluate import evaluate

        files = [FoldFiles(self.folder / f"part-{n}", p.fit.store, p.subject) for n, p in enumerate(self.parts, 1)]
        for part, own in zip(self.parts, files, strict=True):
            if not (own.predictions / FILE_NAME).exists():
                self._predict(part, own.predictions)
        if not is_first():
            return {}
        store = Store(self.store, self.captions)
        join_folds(self.folder, files, store, self.scheme, "All voxels")
        results = evaluate(self.folder, store, self.metrics).metrics
        leading = sort_scores(results["overall"], results["tested"]).leading
        return {
            "leading": [score.key for score in leading],
            "scores": {name: score["value"] for name, score in results["overall"].items()},
            "lower_is_better": [name for name, score in results["overall"].items() if score["lower_is_better"]],
            # Kept here too, so that a winner's cell stays done when the fits are deleted.
            "spared_validation": [(part.fit.record or {}).get("spared_validation") for part in self.parts],
        }

    def _predict(self, part: Part, out: Path) -> None:
        from fmri_decode.workflows.predict import PredictCommand
        from fmri_decode.workflows.training import lightning_cli

        config = part.decoding
        # With every option stated, since the checkpoint has the renderer of whichever method asked for it first.
        renderer = registry.complete("renderer", config["model"]["renderer"] or "gallery", "gallery")
        where = {"ckpt_path": part.fit.folder, "data.store": part.fit.store, "out": out, "split": self.split}
        lightning_cli.run(
            PredictCommand, configs.arguments_of((), config).with_options(where | {"model.renderer": renderer})
        )


@dataclass(frozen=True)
class Candidate:
    """This is one point of a grid in one fold: its ``options``, and by seed the scoring of its validation split."""

    options: dict[str, Any]
    validations: dict[int, Scoring]

    def value(self, score: str) -> float:
        """Average a validation score over the seeds."""
        found = [(validation.record or {})["scores"] for validation in self.validations.values()]
        if not all(score in scores for scores in found):
            raise UserError(
                f"choose_by is {score!r}, but validation gave only {', '.join(found[0])}. Name one of those."
            )
        return fmean(scores[score] for scores in found)


@dataclass(eq=False, kw_only=True)
class TunedScoring(Step):
    """This tests a grid's winner with one ``seed``.

    Each of the ``folds`` has its own winner, since one fold validates on what another tests.
    """

    folds: Sequence[Sequence[Candidate]]
    choose_by: str
    seed: int
    _test: Scoring | None = field(default=None, init=False)

    @property
    def needs(self) -> Sequence[Step]:
        return [step for fold in self.folds for candidate in fold for step in candidate.validations.values()]

    def winners(self) -> list[Candidate]:
        """Give each fold's best candidate. Of equals, the first wins."""
        best_of = min if self.choose_by in (self.needs[0].record or {})["lower_is_better"] else max
        return [best_of(fold, key=lambda candidate: candidate.value(self.choose_by)) for fold in self.folds]

    @property
    def test(self) -> Scoring | None:
        """Give the scoring of the winners on the test, once all candidates have the score to choose by."""
        if not self._test and all(self.choose_by in (s.record or {}).get("scores", ()) for s in self.needs):
            won = [winner.validations[self.seed] for winner in self.winners()]
            # A fit that left validation data unused is done again with it. Any other meets the test as it is.
            parts = [
                replace(part, fit=replace(part.fit, spares_validation=False)) if has_spared else part
                for validation in won
                for part, has_spared in zip(
                    validation.parts, (validation.record or {})["spared_validation"], strict=True
                )
            ]
            self._test = replace(won[0], parts=parts, split="test")
        return self._test

    @property
    def key(self) -> str:
        return self.test.key if self.test else key_of([step.key for step in self.needs], self.choose_by, self.seed)

    @property
    def folder(self) -> Path:
        return self.test.folder if self.test else self.out / "decoded" / self.key

    def _work(self) -> dict[str, Any]:
        self.winners()  # which says what is lacking
        assert self.test is not None
        for fit in [fit for fit in self.test.needs if not fit.record]:
            fit.run()
        return self.test._work()
