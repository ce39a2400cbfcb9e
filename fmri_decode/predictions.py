"""Define what a model decodes, and the file `predictions.jsonl` that holds it."""

import hashlib
import json
import os
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from fmri_decode.errors import UserError, first_line
from fmri_decode.io.files import file_digest, write_json

MARKS = {
    *("model", "parts", "signal", "control", "simulated"),
    *("seen_in_training", "seen_seconds", "viewers", "start", "new_subject", "split"),
}
"""These keys of a line say where its scans are from, and stay with it when it is rendered again."""
FILE_NAME = "predictions.jsonl"
MODEL_FILE = "model.json"
METRICS_FILE = "metrics.json"
UNITS_FILE = "units.json"

Origin = Literal["card", "retrieved", "drawn", "generated"]
RECONSTRUCTIONS = ("drawn", "generated")
Control = Literal["shuffled", "ceiling", "decoys"]
CONTROLS = {
    "shuffled": "decoded from shuffled fMRI",
    "ceiling": "rendered from the true shots and targets, with no fMRI",
    "decoys": "decoded from spliced clips, some of which join the same content",
}
POOLED = "pooled"
"""This is the subject of a prediction from several viewers together."""
ALL_SUBJECTS = "all"
CHART_FILE = "chart-{}.pdf"
CHART_CREATOR = "fmri-decode evaluate"
"""A chart that `evaluate` wrote has this in its metadata, and only such a one is ever replaced."""
CENTRES_FILE = "centres.npz"
"""This file lies beside a subject's embeddings. It has, for each target, the point about which cosines are taken."""
SYNTHETIC = "synthetic-"
"""The names of held-out synthetic clips start with this."""
MIN_WORD_SUPPORT = 0.2
"""A content word counts as supported from this `word_support` on."""
MIN_CONFIDENCE = 0.15
"""A picture, or a shot of open-ended content, is supported from this confidence on: a rank accuracy of 0.575."""
CONDITION = "noise/condition"
"""Among a shot's embeddings, this names the tokens for a video UNet."""
NEGATIVE = "noise/negative"
"""Among a shot's embeddings, this names the tokens that guidance leads away from."""


@dataclass
class DecodedShot:
    """This is what was decoded for one shot, or for a trial.

    ``caption`` is empty for a blank, and None from a model that writes no captions. ``embeddings`` are by target name,
    for renderers. ``notes`` go into the shot's JSON as they are. ``seed`` is for all that is sampled for this shot, and
    does not depend on its batch. ``picture_confidences`` are by the `Origin` that its picture may come to have.
    """

    n_scans: int
    caption: str | None = None
    embeddings: dict[str, np.ndarray] = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    picture_confidences: dict[str, float] = field(default_factory=dict)

    def mark_picture(self, origin: Origin) -> None:
        """Note how far to trust a picture of this ``origin``, if the model says so."""
        if (confidence := self.picture_confidences.get(origin)) is not None:
            self.notes |= {"picture_confidence": confidence, "picture_supported": confidence >= MIN_CONFIDENCE}

    def mark_unsupported(self) -> None:
        """Mark the shot as a guess, with no confidence and no support for any of its words."""
        self.notes |= {"supported": False, "confidence": 0.0}
        self.picture_confidences = dict.fromkeys(self.picture_confidences, 0.0)
        if "word_support" in self.notes:
            self.notes["word_support"] = dict.fromkeys(self.notes["word_support"], 0.0)


def embeddings_of(shots: Sequence[DecodedShot], target: str) -> np.ndarray:
    """Stack the shots' embeddings of one target as (len(shots), ...), for a renderer."""
    if any(target not in shot.embeddings for shot in shots):
        raise UserError(f"no task decodes the target {target!r}, which the renderer needs. Choose another renderer.")
    return np.stack([shot.embeddings[target] for shot in shots])


@dataclass
class Decoded:
    """This is what was decoded for a run or, with no TR, for a stimulus.

    ``cut_probabilities`` lie between consecutive scans.

    ``scan_embeddings`` has a run's (n_scans, n_values) of each small target, which do not depend on the cuts.
    ``candidate_scores`` is (n_shots, n_candidates), if candidates were given.
    """

    subject: str
    name: str
    tr: float | None
    shots: list[DecodedShot]
    cut_probabilities: list[float] | None = None
    notes: dict[str, Any] = field(default_factory=dict)
    scan_embeddings: dict[str, np.ndarray] = field(default_factory=dict)
    candidate_scores: np.ndarray | None = None

    def embeddings_by_scan(self, target: str) -> np.ndarray:
        """Give the (n_scans, n_values) of a target. Where it was kept by shot, each scan has its shot's."""
        if target in self.scan_embeddings:
            return self.scan_embeddings[target]
        by_shot = embeddings_of(self.shots, target).reshape(len(self.shots), -1)
        return by_shot.repeat([shot.n_scans for shot in self.shots], axis=0)

    def save(self, path: Path) -> None:
        """Save all that a renderer is given, so that another can be run without decoding again."""
        shots = [vars(shot) | {"embeddings": list(shot.embeddings)} for shot in self.shots]
        plain = vars(self) | {"shots": shots, "scan_embeddings": list(self.scan_embeddings), "candidate_scores": None}
        arrays = {
            f"{n}/{name}": values for n, shot in enumerate(self.shots) for name, values in shot.embeddings.items()
        }
        arrays |= {f"scans/{name}": values for name, values in self.scan_embeddings.items()}
        if self.candidate_scores is not None:
            arrays["candidates"] = self.candidate_scores
        np.savez(path, allow_pickle=False, decoded=json.dumps(plain), **arrays)

    @classmethod
    def load(cls, path: Path | None) -> "Decoded":
        """Read what `save` wrote. ``path`` is as `Prediction.embeddings_in` gives it."""
        try:
            with np.load(path or "") as saved:
                plain = json.loads(saved["decoded"].item())
                for number, shot in enumerate(plain["shots"]):
                    shot["embeddings"] = {name: saved[f"{number}/{name}"] for name in shot["embeddings"]}
                plain["scan_embeddings"] = {name: saved[f"scans/{name}"] for name in plain["scan_embeddings"]}
                plain["candidate_scores"] = saved.get("candidates")
            return cls(**plain | {"shots": [DecodedShot(**shot) for shot in plain["shots"]]})
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise UserError(f"the .npz of embeddings, {path}, is missing or damaged. Run `predict` again.") from error

    def as_json(self, media: str | None) -> dict[str, Any]:
        """Give its line of the predictions file. ``media`` is the relative path of the video or picture."""
        shots: list[dict[str, Any]] = [
            {**({} if shot.caption is None else {"caption": shot.caption or None}), **shot.notes} for shot in self.shots
        ]
        if self.tr is None:
            return {"subject": self.subject, "stimulus": self.name, "image": media, **shots[0]}
        edges = np.cumsum([0] + [shot.n_scans for shot in self.shots]) * self.tr
        times = [
            {"onset": round(float(onset), 6), "duration": round(float(duration), 6)}
            for onset, duration in zip(edges, np.diff(edges), strict=False)
        ]
        line = {"subject": self.subject, "run": self.name, "video": media, "tr": self.tr, **self.notes}
        line["shots"] = [time | shot for time, shot in zip(times, shots, strict=True)]  # type: ignore[assignment]
        if self.cut_probabilities is not None:
            line["cut_probabilities"] = [round(p, 4) for p in self.cut_probabilities]  # type: ignore[assignment]
        return line


class _Captioned(pydantic.BaseModel, coerce_numbers_to_str=True, allow_inf_nan=False):
    caption: str | None = None
    origin: Origin | None = None
    confidence: Annotated[float, pydantic.Field(ge=0, le=1)] | None = None
    supported: bool | None = None
    word_support: dict[str, Annotated[float, pydantic.Field(ge=0, le=1)]] = {}
    picture_confidence: Annotated[float, pydantic.Field(ge=0, le=1)] | None = None
    picture_supported: bool | None = None
    retrieved_image: str | None = None
    gallery: str | None = None

    @property
    def text(self) -> str | None:
        """Give the caption as `DecodedShot` has it: empty if it is null (a blank), and None if it is absent."""
        return (self.caption or "") if "caption" in self.model_fields_set else None


class PredictedShot(_Captioned):
    """This is one shot in a line of a predictions file. Its ``onset`` and ``duration`` are in seconds."""

    onset: float
    duration: pydantic.PositiveFloat


class Part(pydantic.BaseModel, coerce_numbers_to_str=True):
    """These are the scans of a stored run that a clip is made of."""

    run: str
    first_scan: pydantic.NonNegativeInt
    n_scans: pydantic.PositiveInt


class Prediction(_Captioned):
    """This is a line of a predictions file, from `predict` or from anyone else."""

    subject: str
    run: str | None = None
    stimulus: str | None = None
    video: str | None = None
    image: str | None = None
    embeddings: str | None = None
    viewers: dict[str, str] = {}
    start: float | None = None
    shots: list[PredictedShot] = []
    parts: list[Part] = []
    tr: pydantic.PositiveFloat | None = None
    fps: pydantic.PositiveInt | None = None
    model: str | None = None
    simulated: bool = False
    signal: str | None = None
    control: Control | None = None
    cut_probabilities: list[Annotated[float, pydantic.Field(ge=0, le=1)]] | None = None
    seen_in_training: bool = False
    new_subject: bool = False
    split: Literal["test", "val"] = "test"
    seen_seconds: dict[str, list[tuple[float, float]]] = {}

    @pydantic.model_validator(mode="after")
    def _is_run_or_trial(self) -> "Prediction":
        if not (self.shots if self.run is not None else self.stimulus):
            raise ValueError("it needs `run` and `shots`, or `stimulus`")
        return self

    def media_in(self, folder: Path) -> Path | None:
        """Find its video or picture."""
        path = _inside(folder, self.video or self.image)
        if path and not path.is_file():
            raise UserError(
                f"its file {self.video or self.image} is not in {folder}. Copy it there, or remove its name."
            )
        return path

    def embeddings_in(self, folder: Path) -> Path | None:
        """Give the path of its .npz, which is needed only by some metrics and so may be missing."""
        return _inside(folder, self.embeddings)

    def retrieved_in(self, folder: Path, shot: _Captioned) -> Path | None:
        """Find the bare picture that was retrieved for one of its shots or, for a trial, for itself."""
        if not (shot.retrieved_image and (media := self.video or self.image)):
            return None
        return _inside(folder, os.path.normpath(Path(media).parent / shot.retrieved_image))

    def retrieved_files(self, folder: Path) -> list[Path]:
        """List all the bare pictures that were retrieved for it."""
        return list(filter(None, (self.retrieved_in(folder, shot) for shot in (self, *self.shots))))

    @property
    def recordings(self) -> list[tuple[str, str]]:
        """List the (subject, name) in the store of each of its parts. Of pooled viewers, they are the first one's."""
        subject, name = next(iter(self.viewers.items()), (self.subject, self.name))
        return [(subject, part.run) for part in self.parts] or [(subject, name)]

    @property
    def name(self) -> str:
        """Give the name of its run or stimulus."""
        return self.run if self.run is not None else self.stimulus or ""


def _inside(folder: Path, name: str | None) -> Path | None:
    """Resolve a file's name within ``folder``. Anyone may have written the name, so it must not lead outside."""
    if name and not (folder / name).resolve().is_relative_to(folder.resolve()):
        raise UserError(f"its file {name} is not in {folder}. Copy it there, or remove its name from the line.")
    return (folder / name).resolve() if name else None


@dataclass(frozen=True)
class SpaceWeight:
    """This is a target's ``share`` in identifying its ``modality``, and its own held-out ``rank`` accuracy.

    Its embeddings, less their centre, are multiplied by ``scale`` before they are joined with the others'.
    """

    modality: str
    share: float
    scale: float
    rank: float | None


class ModelSummary(pydantic.BaseModel, allow_inf_nan=False):
    """This holds what `evaluate` needs of the model that decoded, so that it needs no checkpoint.

    ``loss_weights`` are as configured and as learned. ``layouts`` say by their keys which voxels were weighed.
    ``has_classes`` says whether the fit took the content for a few classes, and ``method`` names the model's parts.
    """

    targets: dict[str, dict[str, Any]] = {}
    spaces: dict[str, SpaceWeight] = {}
    loss_weights: dict[str, tuple[float, float]] = {}
    voxel_weights: dict[str, list[pydantic.NonNegativeFloat]] = {}
    layouts: dict[str, int | None] = {}
    has_classes: bool | None = None
    method: str | None = None

    def write(self, folder: Path) -> None:
        """Write the summary to `MODEL_FILE` in ``folder``."""
        write_json(folder / MODEL_FILE, self.model_dump(), indent=None)

    @classmethod
    def read(cls, folder: Path) -> "ModelSummary":
        """Read the summary in ``folder``. It is empty for a folder from another decoder."""
        path = folder / MODEL_FILE
        try:
            return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()
        except ValueError as error:
            raise UserError(f"{path} is not as `predict` wrote it ({first_line(error)}). Remove it.") from error


def read_scores(folder: Path, predictions: Sequence[Prediction] | None = None) -> dict[str, Any]:
    """Read the scores in ``folder``, which must be of its present predictions."""
    try:
        results = json.loads((folder / METRICS_FILE).read_bytes())
        if results["predictions_digest"] != predictions_digest(folder, predictions):
            raise ValueError("its predictions have changed since")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise no_current_scores(folder, error) from error
    return results


def by_subject(results: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Give the scores of `ALL_SUBJECTS` together and then of each, of whom none then has that name."""
    each = {f"{name} (a subject)" if name == ALL_SUBJECTS else name: own for name, own in results["subjects"].items()}
    return {ALL_SUBJECTS: results["overall"]} | each


def no_current_scores(folder: Path, cause: Exception) -> UserError:
    """Make the error for a folder whose evaluation is missing, damaged or out of date."""
    return UserError(f"{folder} has no current scores ({first_line(cause)}). Run `decode-cli evaluate`.")


def predictions_digest(folder: Path, predictions: Sequence[Prediction] | None = None) -> str:
    """Hash the predictions file and the pictures or videos that it names, to tell whether scores are current.

    A caller that has read the file's ``predictions`` already can pass them.
    """
    if predictions is None:
        predictions = read_predictions(folder)
    files = [folder / FILE_NAME, *(prediction.media_in(folder) for prediction in predictions)]
    files += dict.fromkeys(file for prediction in predictions for file in prediction.retrieved_files(folder))
    return hashlib.sha256(b"".join(map(file_digest, filter(None, files)))).hexdigest()


def read_predictions(folder: Path) -> list[Prediction]:
    """Read and check every line of the predictions file in ``folder``."""
    path = folder / FILE_NAME
    if not path.is_file():
        raise UserError(f"{path}: no such file. Give the folder that `decode-cli predict --out` wrote.")
    predictions = []
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            if line.strip():
                predictions.append(Prediction.model_validate(json.loads(line)))
        except ValueError as error:
            cause = str(error)
            if isinstance(error, pydantic.ValidationError):
                problem = error.errors()[0]
                cause = " ".join([*map(str, problem["loc"]), problem["msg"]])
            raise UserError(
                f"{path}, line {number} is not a prediction ({cause}). Write one JSON object per line, "
                "as `decode-cli predict` does."
            ) from error
    return predictions
