"""Fit the linear baseline, a ridge regression for each subject and target."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from fmri_decode.batch import Batch, DataInfo, Features, Labels, SubjectSize, shot_means
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.errors import UserError
from fmri_decode.io.progress import stage, steps
from fmri_decode.lightning_modules.caption import caption_metrics
from fmri_decode.lightning_modules.closed_form import ClosedFormTask
from fmri_decode.lightning_modules.task import Columns, available_targets, cosine_metrics, labels_of
from fmri_decode.models.encoders import Encoder
from fmri_decode.models.gram import BLOCK
from fmri_decode.models.losses import similarities
from fmri_decode.models.precision import full_precision
from fmri_decode.models.ridge import RidgePath
from fmri_decode.predictions import DecodedShot
from fmri_decode.registry import TargetName
from fmri_decode.store import Split

PENALTIES = (0.01, 0.1, 0.3, 1, 3, 10, 30, 100)
MAX_WHOLE_WEIGHTS = 16_000_000
log = logging.getLogger(__name__)


class NoTarget(UserError):
    """A subject lacks a target in training or in validation."""


class RidgeTask(ClosedFormTask):
    """Regress each target, such as a caption's embedding or the pixels, on each subject's voxels by ridge.

    The first target that the data has is also read out as the nearest training stimulus, which gives the caption.
    A run is decoded scan by scan, and cut wherever that stimulus changes. Nearness is the cosine about the
    training mean, so the shrinkage of a strong penalty does not favour the commonest stimulus.

    Args:
        targets: Names under `model.targets`.
        penalties: Multiples of the number of voxels. Each subject and target gets the best on validation data: by
            squared error for pictures, and by that cosine for others.
        max_rank: A map of more than 16 million weights, as from a whole ROI to pixels, is kept as the product of two
            factors of this rank. With null, it is kept whole.
    """

    in_words = "ridge regression on each subject's voxels"
    reads_viewers = True

    def __init__(
        self,
        info: DataInfo,
        encoder: Encoder,
        *,
        targets: Annotated[Sequence[str], TargetName()] = ("text", "pixels"),
        penalties: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)] = PENALTIES,
        max_rank: PositiveInt | None = 512,
    ) -> None:
        super().__init__()
        self.shapes = {name: info.targets[name] for name in available_targets(info, targets)}
        self.first = next(iter(self.shapes))
        self.n_voxels, self.penalties = info.n_voxels, penalties
        self.max_rank = max_rank
        # By target and subject: weight, bias, mean, penalty and, if the map is weight @ axes, those axes.
        self.solutions: dict[str, dict[str, dict[str, Tensor]]] = {}
        self.candidates = torch.zeros(0)
        self.captions: list[str | None] = []

    def get_extra_state(self) -> dict[str, Any]:
        return {"solutions": self.solutions, "candidates": self.candidates, "captions": self.captions}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.solutions, self.candidates, self.captions = state["solutions"], state["candidates"], state["captions"]

    @classmethod
    def memory_needed(cls, options: Mapping[str, Any], sizes: Sequence[SubjectSize], widths: Mapping[str, int]) -> int:
        outputs = [widths.get(name, 0) for name in options["targets"]]

        def map_size(size: SubjectSize, n_outputs: int) -> int:
            is_factorised = _is_factorised(size.n_voxels, n_outputs, options["max_rank"])
            return size.n_voxels * (options["max_rank"] if is_factorised else n_outputs)

        def in_hand(size: SubjectSize) -> int:
            """Count the rows, some of which are held twice while they are joined, two Gram matrices and a solution."""
            n_held, width = min(size.n_training, size.n_voxels), size.n_voxels + max(outputs)
            return (3 * n_held // 2 + size.n_validation) * width + n_held * (n_held + 2 * max(outputs))

        kept = sum(map_size(size, n_outputs) for size in sizes for n_outputs in outputs)
        return 4 * (kept + max(map(in_hand, sizes), default=0))

    def fit(self, data: StoreDataModule) -> None:
        self.add_subjects(data, list(self.n_voxels))
        table = data.training_targets(self.first)
        captions = {row: data.store.caption(stimulus) for stimulus, row in table.rows.items()}
        self.candidates = table.read(range(len(table))).flatten(1)
        self.captions = [captions[row] for row in range(len(self.candidates))]

    def add_subjects(self, data: StoreDataModule, subjects: Sequence[str]) -> None:
        for name in self.shapes:
            for subject in steps(subjects, f"ridge to {name}, subject"):
                self.solutions.setdefault(name, {})[subject] = self._fit(data, name, subject)

    def segment(self, features: Features, batch: Batch) -> list[tuple[Tensor, Tensor | None]]:
        nearest = self._nearest(*self._read(self.first, batch, torch.ones(sum(batch.lengths), dtype=torch.long)))
        return [(rows.diff().nonzero()[:, 0] + 1, None) for rows in nearest.split(batch.lengths)]

    def decode(self, features: Features, batch: Batch, shot_lengths: Tensor, shots: list[DecodedShot]) -> None:
        for name, shape in self.shapes.items():
            decoded, means = self._read(name, batch, shot_lengths)
            for shot, values in zip(shots, decoded.view(-1, *shape).numpy(), strict=True):
                shot.embeddings[name] = values
            if name == self.first and any(self.captions):
                for shot, row in zip(shots, self._nearest(decoded, means).tolist(), strict=True):
                    shot.caption, shot.notes["caption_origin"] = self.captions[row], "retrieved"

    def observe(self, features: Features, batch: Batch, labels: Labels) -> Columns:
        columns: Columns = {}
        for name in self.shapes:
            decoded, means = self._read(name, batch, labels.shot_lengths)
            if (target := labels.targets.get(name)) and (known := target.ids.cpu() >= 0).any():
                cosines = torch.cosine_similarity(decoded - means, target.values.flatten(1).cpu() - means)
                columns[f"cosines/{name}"] = cosines[known]
            if name == self.first:
                written = (self.captions[row] for row in self._nearest(decoded, means).tolist())
                if pairs := [pair for pair in zip(labels.captions, written, strict=True) if None not in pair]:
                    columns["true"], columns["decoded"] = map(list, zip(*pairs, strict=True))
        return columns

    def summarise(self, columns: Columns) -> dict[str, float]:
        cosines = {name: columns[f"cosines/{name}"] for name in self.shapes if f"cosines/{name}" in columns}
        return (caption_metrics(columns) if "true" in columns else {}) | (cosine_metrics(cosines) if cosines else {})

    def voxel_weights(self, subject: str) -> Tensor:
        by_target = torch.stack([_mean_magnitudes(fits[subject]) for fits in self.solutions.values()])
        return torch.nn.functional.normalize(by_target, p=1).mean(dim=0)

    def centres(self, subject: str) -> dict[str, Tensor]:
        return {name: solutions[subject]["mean"] for name, solutions in self.solutions.items()}

    def _fit(self, data: StoreDataModule, name: str, subject: str) -> dict[str, Tensor]:
        n_voxels = self.n_voxels[subject]
        path, multiple = validated_ridge(data, name, subject, self.penalties)
        mean = path.y_mean.float()
        solution = {"mean": mean, "penalty": torch.tensor(penalty := multiple * n_voxels)}
        chosen = f"penalty {multiple:g} per voxel"
        if len(self.penalties) > 1 and multiple in (min(self.penalties), max(self.penalties)):
            chosen += ", at the end of those tried"
        with stage("solving"):
            if self.max_rank and _is_factorised(n_voxels, len(mean), self.max_rank):
                solution["weight"], solution["axes"], solution["bias"] = path.solve_factorised(penalty, self.max_rank)
                chosen += f", rank {len(solution['axes'])}"
            else:
                solution["weight"], solution["bias"] = path.solve(penalty)
        log.info("Ridge from %s to %s: %s.", subject, name, chosen)
        return solution

    def _read(self, name: str, batch: Batch, shot_lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Give each shot's decoded target and the training mean of its subject, both (n_shots, n_values)."""
        solutions, shot_lengths = self.solutions[name], shot_lengths.cpu()
        means, decoded = torch.stack([solutions[subject]["mean"] for subject in batch.subjects]), []
        with full_precision(shot_lengths):
            for viewers, mean in zip(batch.showings, means, strict=True):
                # Pooled viewers are averaged about their own means, which differ if their training stimuli did.
                fits = [(scans.cpu(), solutions[subject]) for subject, scans in viewers.items()]
                by_viewer = [_mapped(x, fit) + (fit["bias"] + (mean - fit["mean"])) for x, fit in fits]
                decoded.append(torch.stack(by_viewer).mean(dim=0))
        return shot_means(torch.cat(decoded), shot_lengths), means[batch.samples_of(shot_lengths)]

    def _nearest(self, decoded: Tensor, means: Tensor) -> Tensor:
        """Give the (n_shots,) rows of the nearest candidates, by the cosine about each shot's training mean."""
        nearest = torch.zeros(len(decoded), dtype=torch.long)
        for mean in means.unique(dim=0):
            has_mean = (means == mean).all(dim=1)
            nearest[has_mean] = similarities(decoded[has_mean] - mean, self.candidates - mean).argmax(dim=1)
        return nearest


def validated_ridge(
    data: StoreDataModule,
    name: str,
    subject: str,
    penalties: Sequence[float] = PENALTIES,
    encode: Callable[[Tensor], Tensor] = lambda values: values,
) -> tuple[RidgePath, float]:
    """Regress a target on a subject's training scans, and choose among ``penalties`` per voxel on validation data.

    ``encode`` first turns the target's (n, n_values) into what is regressed.
    """

    def pairs(split: Split) -> Iterator[tuple[Tensor, Tensor]]:
        n_rows = 0
        for batch in data.whole(split, subject):
            labels = labels_of(batch)
            if (target := labels.targets.get(name)) is None:
                break
            known = (target.ids >= 0).repeat_interleave(labels.shot_lengths)
            n_rows += int(known.sum())
            values = encode(target.values.flatten(1)).repeat_interleave(labels.shot_lengths, 0)
            yield torch.cat(batch.scans)[known], values[known]
        if not n_rows:
            raise NoTarget(
                f"{data.store.path}: subject {subject!r} has no {name} target in {split}, which "
                "ridge needs to fit it and choose its penalty. Add such rows for this subject."
            )

    with stage("multiplying the scans"):
        path = RidgePath(pairs("train"), data.device)
    if len(penalties) == 1:
        return path, penalties[0]
    scans, true = (torch.cat(parts) for parts in zip(*pairs("val"), strict=True))
    mean, is_picture = path.y_mean.float(), len(data.training_targets(name).shape) == 3

    def quality(predicted: Tensor) -> Tensor:
        if is_picture:  # which is shown as it is, so that its contrast matters
            return -(predicted - true).square().sum()
        return torch.cosine_similarity(predicted - mean, true - mean).sum()

    tried = (multiple * scans.shape[1] for multiple in steps(penalties, "penalty"))
    return path, penalties[int(torch.stack(list(map(quality, path.predict(scans, tried)))).argmax())]


def _is_factorised(n_voxels: int, n_outputs: int, rank: int | None) -> bool:
    return rank is not None and n_voxels * n_outputs > MAX_WHOLE_WEIGHTS and 2 * rank < min(n_voxels, n_outputs)


def _mapped(scans: Tensor, solution: Mapping[str, Tensor]) -> Tensor:
    """Multiply (n, n_voxels) scans by a solution's map, whole or factorised."""
    products = scans @ solution["weight"]
    return products @ solution["axes"] if "axes" in solution else products


def _mean_magnitudes(solution: Mapping[str, Tensor]) -> Tensor:
    """Give each voxel's mean absolute weight in the whole map, as (n_voxels,)."""
    blocks = (rows @ solution["axes"] if "axes" in solution else rows for rows in solution["weight"].split(BLOCK))
    return torch.cat([rows.abs().mean(dim=1) for rows in blocks])
