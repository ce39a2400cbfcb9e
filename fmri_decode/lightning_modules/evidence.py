"""This project's own recipe: ridge regression, read as evidence."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Annotated, Any

import pydantic
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from fmri_decode.batch import Batch, DataInfo, Features, Labels, covering_shots
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.errors import UserError
from fmri_decode.lightning_modules.boundary import cut_counts, cut_metrics, splice_columns
from fmri_decode.lightning_modules.caption import caption_metrics
from fmri_decode.lightning_modules.decoding import predicted_lengths
from fmri_decode.lightning_modules.evidence_data import Describer, examples_of, training_stimuli
from fmri_decode.lightning_modules.task import Columns, MissingData, Task
from fmri_decode.models.encoders import Encoder
from fmri_decode.models.evidence.person import Person
from fmri_decode.models.evidence.semi_markov import Durations
from fmri_decode.models.evidence.world import World
from fmri_decode.models.precision import full_precision
from fmri_decode.predictions import DecodedShot
from fmri_decode.registry import TargetName

PENALTIES = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30)
MIN_SHOTS = 4
MAX_UNKNOWN_SHARE = 0.1


@dataclass
class _State:
    world: World
    durations: Durations | None
    people: dict[str, Person]


class EvidenceTask(Task):
    """Finds shots, captions and pictures from a cross-validated ridge, and says how far to trust each.

    It is fitted in closed form, on the CPU. docs/recipes.md describes the method.

    Args:
        targets: Names under `model.targets` to decode for the renderer. Those that the data lacks are left out.
        meaning: The target that embeds captions. With null, captions are compared by their words alone.
        dimensions: Of the code that the voxels are regressed on.
        penalties: Multiples of the number of voxels, chosen among by cross-validation on the training data.
        recombine: Whether captions are also made by exchanging words of training captions.
        max_shift: By how many scans, either way, the store's lag may be corrected.
    """

    scores_cuts = True

    def __init__(
        self,
        info: DataInfo,
        encoder: Encoder,
        *,
        targets: Annotated[Sequence[str], TargetName()] = ("pixels",),
        meaning: Annotated[str | None, TargetName()] = "text",
        dimensions: PositiveInt = 64,
        penalties: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)] = PENALTIES,
        recombine: bool = True,
        max_shift: NonNegativeInt = 2,
    ) -> None:
        super().__init__()
        self.shapes = {name: info.targets[name] for name in targets if name in info.targets}
        if not self.shapes and info.longest_caption is None:
            raise MissingData("the training data has neither captions nor pictures")
        width = info.targets[meaning][-1] if meaning and meaning in info.targets else 0
        self._describe = Describer(list(self.shapes), meaning, width)
        self._subjects, self._is_run = list(info.n_voxels), info.kind == "runs"
        self.dimensions, self.penalties, self.recombine = dimensions, penalties, recombine
        self.max_shift = max_shift
        self._fitted: _State | None = None

    @property
    def state(self) -> _State:
        assert self._fitted is not None
        return self._fitted

    def get_extra_state(self) -> dict[str, Any]:
        return asdict(self._fitted) if self._fitted else {}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        reader = pydantic.TypeAdapter(_State | None, config={"arbitrary_types_allowed": True})  # type: ignore[var-annotated]
        self._fitted = reader.validate_python(state or None)

    def prepare(self, data: StoreDataModule) -> None:
        shown, counts = training_stimuli(data, self._describe)
        if len({caption for caption in shown.captions if caption is not None}) < 2 and (
            not self.shapes or len(counts) < 2
        ):
            raise UserError(f"{data.store.path} shows one thing throughout training. There must be two to tell apart.")
        self._fitted = _State(World.fit(shown, counts, self.dimensions, self.recombine), None, {})
        self.add_subjects(data, self._subjects)

    def add_subjects(self, data: StoreDataModule, subjects: Sequence[str]) -> None:
        state = self.state
        if self._is_run and state.durations is None:
            samples = data.labelled("train")
            state.durations = Durations.fit(
                [[(n, data.store.caption(s) == "") for n, s in own.shots] for own in samples]
            )
        # A spliced clip's cut lies exactly at its splice, whatever the lag.
        reach = self.max_shift if self._is_run and not data.synthesis.n_test else 0
        pictures = [name for name, shape in self.shapes.items() if len(shape) == 3 and not self._is_run]
        for subject in subjects:
            training, validation = (
                examples_of(data, split, subject, state.world, self._describe) for split in ("train", "val")
            )
            if training is None or len(training.lengths) < MIN_SHOTS:
                raise UserError(f"subject {subject!r} has under {MIN_SHOTS} training shots or stimuli. Add more.")
            shown = Counter(caption for caption in training.captions if caption)
            lacking = [caption for caption in shown.keys() - set(state.world.texts) if shown[caption] > 2]
            if sum(shown[caption] for caption in lacking) > MAX_UNKNOWN_SHARE * shown.total():
                raise UserError(
                    f"subject {subject!r} saw captions that the model can never give, such as {min(lacking)!r}. "
                    "Fit a new model on this subject, or on all subjects together."
                )
            state.people[subject] = Person.fit(
                training, validation, state.world, state.durations, self.penalties, reach, pictures
            )

    def voxel_weights(self, subject: str) -> Tensor:
        return self.state.people[subject].reader.linear.weight.abs().mean(dim=1)

    def segment(self, features: Features, batch: Batch) -> list[tuple[Tensor, Tensor | None]] | None:
        state = self.state
        if state.durations is None:
            return None
        with full_precision(torch.zeros(0)):
            return [
                person.reader.segment(person.reader.linear(scans), repeats, state.world, state.durations)
                for person, scans, repeats in self._samples(batch)
            ]

    def decode(self, features: Features, batch: Batch, shot_lengths: Tensor, shots: list[DecodedShot]) -> None:
        world, remaining = self.state.world, iter(shots)
        with full_precision(torch.zeros(0)):
            for (person, scans, repeats), lengths in zip(
                self._samples(batch), _by_sample(shot_lengths, batch), strict=True
            ):
                reading, confidences, supported = person.read(scans, lengths, repeats, world)
                values = person.draw(scans, lengths, reading.codes, world)
                for index, choice in enumerate(reading.choice.tolist()):
                    shot = next(remaining)
                    shot.embeddings |= {
                        name: own[index].view(self.shapes[name]).numpy() for name, own in values.items()
                    }
                    shot.notes |= {"confidence": round(confidences[index], 4), "supported": supported[index]}
                    if (caption := world.caption_of(choice)) is not None:
                        shot.caption = caption
                    if caption:
                        shot.notes["caption_origin"] = "retrieved" if choice < world.n_seen else "recombined"

    def observe(self, features: Features, batch: Batch, labels: Labels) -> Columns:
        """Captions and targets are scored on the true shots, as other tasks' are in validation, and on its own."""
        columns: Columns = {}
        true = self._decoded(features, batch, labels.shot_lengths)
        own = true
        if segmented := self.segment(features, batch):
            columns["counts"] = cut_counts(segmented, batch, labels)
            lengths = torch.tensor(predicted_lengths([cuts for cuts, _ in segmented], batch))
            found = self._decoded(features, batch, lengths)
            own = [found[shot] for shot in covering_shots(lengths, labels.shot_lengths.tolist())]
        if known := [shot for shot, caption in enumerate(labels.captions) if None not in (caption, true[shot].caption)]:
            columns["true"] = [labels.captions[shot] for shot in known]
            columns["decoded"], columns["given_cuts"] = ([some[shot].caption for shot in known] for some in (own, true))
        for name, basis in self.state.world.bases.items():
            if (target := labels.targets.get(name)) and (has := target.ids.cpu() >= 0).any():
                decoded = torch.stack([torch.from_numpy(shot.embeddings[name]).flatten() for shot in own])
                cosines = torch.cosine_similarity(decoded - basis.mean, target.values.flatten(1).cpu() - basis.mean)
                columns[f"{name}_cosine"] = cosines[has]
        return columns | {"supported": torch.tensor([shot.notes["supported"] for shot in own])}

    def observe_splices(self, features: Features, batch: Batch, labels: Labels) -> Columns:
        return splice_columns([changes for _, changes in self.segment(features, batch) or ()], batch, labels)  # type: ignore[misc]

    def summarise(self, columns: Columns) -> dict[str, float]:
        metrics = cut_metrics(columns, 0.5) if self._is_run else {}
        scores = [metrics.pop("score")] if "score" in metrics else []
        if "true" in columns:
            metrics |= caption_metrics(columns)
            scores.append(metrics.pop("score"))
            if self._is_run:
                metrics["word_f1_on_true_shots"] = caption_metrics(columns | {"decoded": columns["given_cuts"]})[
                    "score"
                ]
        for name in filter(lambda name: name.endswith("_cosine"), columns):
            metrics[name] = columns[name].mean().item()
            scores.append((1 + metrics[name]) / 2)
        metrics["supported"] = columns["supported"].float().mean().item()
        return metrics | ({"score": sum(scores) / len(scores)} if scores else {})

    def _decoded(self, features: Features, batch: Batch, lengths: Tensor) -> list[DecodedShot]:
        self.decode(features, batch, lengths, shots := list(map(DecodedShot, lengths.tolist())))
        return shots

    def _samples(self, batch: Batch) -> list[tuple[Person, Tensor, int]]:
        people, repeats = (
            [self.state.people[subject] for subject in batch.subjects],
            batch.repeats or [1] * len(batch.scans),
        )
        return list(zip(people, (scans.cpu().float() for scans in batch.scans), repeats, strict=True))


def _by_sample(shot_lengths: Tensor, batch: Batch) -> Sequence[Tensor]:
    return shot_lengths.cpu().split(torch.bincount(torch.tensor(batch.samples_of(shot_lengths))).tolist())
