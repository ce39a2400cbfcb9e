"""All that is fitted for one subject."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fmri_decode.batch import shot_means
from fmri_decode.models.evidence.linear import Examples
from fmri_decode.models.evidence.reader import MAX_TUNING_SHOTS, Reader, Reading, hidden_by_fold
from fmri_decode.models.evidence.retinotopy import Retinotopy
from fmri_decode.models.evidence.semi_markov import Durations
from fmri_decode.models.evidence.trust import MIN_LOG_EVIDENCE, Calibration, Familiarity
from fmri_decode.models.evidence.world import World
from fmri_decode.timeline import lengths_of

# Validation alone calibrates if it has this many shots. Otherwise cross-validated training shots make them up.
CALIBRATION_SHOTS = 300


@dataclass
class Person:
    reader: Reader
    familiarity: Familiarity
    calibration: Calibration
    retinotopy: dict[str, Retinotopy]

    @classmethod
    def fit(
        cls,
        training: Examples,
        validation: Examples | None,
        world: World,
        durations: Durations | None,
        penalties: Sequence[float],
        reach: int,
        pictures: Sequence[str],
    ) -> "Person":
        """``reach`` bounds the shift in time. ``pictures`` names the targets that may get a `Retinotopy`."""
        reader, held_out = Reader.fit(training, world, durations, penalties, reach)
        hidden = hidden_by_fold(training, world)

        def outcomes(examples: Examples, codes: Sequence[Tensor], hidden: Tensor | None) -> Iterator[Tensor]:
            """Per sample, (n_shots, 2): the agreement expected of each decoded shot, and that which it has."""
            truths = examples.codes.repeat_interleave(examples.lengths, 0).split(examples.sample_lengths)
            folds = examples.folds().repeat_interleave(examples.lengths).split(examples.sample_lengths)
            for noisy, true, fold, repeats in zip(codes, truths, folds, examples.repeats, strict=True):
                cuts = reader.segment(noisy, repeats, world, durations)[0] if durations else torch.zeros(0)
                lengths = torch.tensor(lengths_of(cuts.numpy(), len(noisy)))
                own = None if hidden is None else hidden[fold[lengths.cumsum(0) - 1]]
                reading = reader.read(noisy, lengths, repeats, world, own)
                found = torch.cosine_similarity(reading.codes.repeat_interleave(lengths, 0), true)
                yield torch.stack([reading.expected_agreement, shot_means(found, lengths)], dim=1)

        found: list[Tensor] = []
        if validation:
            found += outcomes(
                validation, list(map(reader.linear, validation.scans.split(validation.sample_lengths))), None
            )
        more = outcomes(training, held_out.split(training.sample_lengths), hidden)
        while sum(len(own) for own in found) < CALIBRATION_SHOTS and (sample := next(more, None)) is not None:
            found.append(sample)
        probes = validation or training
        familiarity = Familiarity.fit(training.scans, probes.scans, probes.lengths)
        maps = {}
        if pictures and len(training.lengths) <= MAX_TUNING_SHOTS:
            blended = reader.read(held_out, training.lengths, 1, world, hidden[training.folds()]).codes
            true, drawn = world.decode(training.codes), world.decode(blended)
            maps = {name: own for name in pictures if (own := Retinotopy.fit(training, true[name], drawn[name]))}
        return cls(reader, familiarity, Calibration.fit(*torch.cat(found).T), maps)

    def draw(self, scans: Tensor, lengths: Tensor, codes: Tensor, world: World) -> dict[str, Tensor]:
        """Each target's (n_shots, n_values)."""
        values = world.decode(codes)
        return values | {name: own(shot_means(scans, lengths), values[name]) for name, own in self.retinotopy.items()}

    def read(
        self, scans: Tensor, lengths: Tensor, repeats: int, world: World
    ) -> tuple[Reading, list[float], list[bool]]:
        """Of (n_scans, n_voxels) in shots of these ``lengths``: also each one's confidence, and if it is supported."""
        reading = self.reader.read(self.reader.linear(scans), lengths, repeats, world)
        is_familiar = self.familiarity.of(scans, lengths) >= self.familiarity.threshold
        # The calibration holds only for scans like those that it was made on.
        confidences = torch.tensor(self.calibration(reading.expected_agreement)) * is_familiar
        return reading, confidences.tolist(), (is_familiar & (reading.log_evidence > MIN_LOG_EVIDENCE)).tolist()
