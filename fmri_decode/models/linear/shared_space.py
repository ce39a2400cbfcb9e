"""Learn the response that viewers of the same stimuli share, by regularised multiset canonical correlation analysis.

Each subject's scans are reduced to whitened principal components Z_s. The shared response G is the leading left
singular vectors of [Z_1 ... Z_S] over the moments that they saw in common (the MAXVAR criterion). A subject is then a
ridge regression from voxels to G, and one more ridge regression from G to the stimulus serves everyone.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from fmri_decode.models.linear.examples import Examples
from fmri_decode.models.linear.regression import LinearMap, contiguous_folds, held_out_predictions
from fmri_decode.models.linear.temporal import best_shift, shifted
from fmri_decode.models.low_rank import leading_svd, skew_signs
from fmri_decode.models.ridge import RidgePath

MAX_PRINCIPAL_COMPONENTS = 120
MAX_SHARED_COMPONENTS = 60
ROWS_PER_COMPONENT = 4
SAMPLED_VOXELS = 8000
MIN_MOMENTS = 40
# A shift of a scan or two hardly changes how well long scenes are fitted, so noise would choose it.
MAX_SCANS_PER_SHOT_FOR_SHIFT = 20
# Penalties on a subject's map, as multiples of the variance of its weakest principal component.
ALIGNMENT_PENALTIES = (1, 3, 10)
# Penalties on the readout, as multiples of the shared components' mean variance.
READOUT_PENALTIES = (0.1, 0.3, 1, 3)


@dataclass
class PrincipalComponents:
    """These are a subject's (n_rows, k) ``scores`` on (n_voxels, k) principal ``axes``, and their ``variances``."""

    axes: Tensor
    scores: Tensor
    variances: Tensor

    @classmethod
    def of(cls, scans: Tensor) -> "PrincipalComponents":
        """Reduce (n_rows, n_voxels) z-scored scans.

        Of very many voxels, an even sample finds the components' time courses, and one power iteration on all refines
        them. A component that is worth keeping spreads over far more voxels than the sample skips.
        """
        rank = min(MAX_PRINCIPAL_COMPONENTS, len(scans) // ROWS_PER_COMPONENT)
        step = scans.shape[1] // SAMPLED_VOXELS
        if step < 3:
            _, singular_values, axes = leading_svd(scans, rank)
            return cls(axes, scans @ axes, singular_values.square() / len(scans))
        time_courses = leading_svd(scans[:, ::step].contiguous(), rank)[0]
        basis = torch.linalg.qr((time_courses.T @ scans).T).Q
        left, singular_values, rotation = torch.linalg.svd(scans @ basis, full_matrices=False)
        signs = skew_signs(left)
        return cls(basis @ rotation.T * signs, left * singular_values * signs, singular_values.square() / len(scans))

    def whitened(self, penalty: float) -> Tensor:
        """Divide the (n_rows, k) scores by sqrt(variance + ``penalty`` times the weakest component's variance)."""
        return self.scores / (self.variances + penalty * self.variances[-1]).sqrt()


@dataclass
class SharedSpace:
    """This is the shared response at each training moment, with what was shown then.

    Attributes:
        moments: (n_moments,) as `Examples.moments`, in order of time.
        responses: (n_moments, n_components), scaled by how strongly each component is shared.
        shots: (n_moments,) indices into ``targets`` and ``captions``.
        targets: (n_shots, n_regressands), the shots' `Examples.regressands`. Checkpoints hold them by this name.
        places: (n_places,) as `Examples.places`, with the index of each one's moment in ``place_moments``.
        shift: By how many scans the response follows the labels. ``responses`` already allow for it.
        readout: From the shared response to `Examples.regressands`, fitted under this ``penalty``.
    """

    moments: Tensor
    responses: Tensor
    shots: Tensor
    targets: Tensor
    captions: list[str | None]
    places: Tensor
    place_moments: Tensor
    shift: float
    penalty: float
    readout: LinearMap

    @classmethod
    def fit(
        cls, subjects: Sequence[Examples], components: Sequence[PrincipalComponents], reach: int
    ) -> "SharedSpace | None":
        """Learn it from training time, with a shift of up to ``reach`` scans. None if too little was seen in common.

        One subject alone gets their own principal components, to which later viewers can be aligned.
        """
        n_viewers = Counter(moment for examples in subjects for moment in dict.fromkeys(examples.moments.tolist()))
        moments = torch.tensor([moment for moment, count in n_viewers.items() if count >= min(2, len(subjects))])
        if len(moments) < MIN_MOMENTS:
            return None
        indices = [positions_in(moments, examples.moments) for examples in subjects]
        shots, regressands, captions = _labels(subjects, indices, len(moments))
        places, place_moments = torch.cat([examples.places for examples in subjects]), torch.cat(indices)
        places, place_moments = torch.stack([places, place_moments])[:, place_moments >= 0].unique(dim=1)
        true, width = regressands[shots], subjects[0].codes.shape[1]

        def fitted(shift: float) -> tuple[Tensor, float, Tensor]:
            """Give the shared response under a shift, with its readout's penalty and held-out codes."""
            scores = []
            for examples, reduced, rows in zip(subjects, components, indices, strict=True):
                whitened = shifted(reduced.whitened(ALIGNMENT_PENALTIES[0]), examples.sample_lengths, shift)
                scores.append(_means_at(whitened, rows, moments))
            responses = _canonical_variates(scores)
            return responses, *_choose_penalty(responses, true[:, :width])

        responses, penalty, held_out = fitted(0)
        can_be_timed = reach and len(moments) <= MAX_SCANS_PER_SHOT_FOR_SHIFT * len(regressands)
        shift = round(2 * best_shift(held_out, true[:, :width], [len(moments)], reach)) / 2 if can_be_timed else 0
        if shift:
            responses, penalty, _ = fitted(shift)
        readout = LinearMap(*RidgePath([(responses, true)]).solve(penalty), shift=0)
        return cls(moments, responses, shots, regressands, captions, places, place_moments, shift, penalty, readout)

    def align(self, examples: Examples, components: PrincipalComponents) -> tuple[LinearMap, Tensor, Tensor] | None:
        """Fit a subject's map from voxels to the shared response; None if they saw too little of it.

        Also returns each row's shared response (n_rows, n_components) and regressands (n_rows, n_regressands), from a
        map and a readout that were fitted without its fold.
        """
        indices, folds = positions_in(self.moments, examples.moments), examples.per_row(examples.folds())
        is_shared = indices >= 0
        if is_shared.sum() < MIN_MOMENTS or len(folds[is_shared].unique()) < 2:
            return None
        scores = shifted(components.scores, examples.sample_lengths, self.shift)
        true = self.responses[indices]
        penalties = [float(penalty * components.variances[-1] * is_shared.sum()) for penalty in ALIGNMENT_PENALTIES]
        held_out = torch.zeros(len(penalties), *true.shape)
        for fold in folds.unique():
            training = is_shared & (folds != fold)
            path = RidgePath([(scores[training], true[training])])
            held_out[:, folds == fold] = torch.stack(list(path.predict(scores[folds == fold], penalties)))
        best = int(torch.cosine_similarity(held_out[:, is_shared].flatten(1), true[is_shared].flatten()).argmax())
        weight, bias = RidgePath([(scores[is_shared], true[is_shared])]).solve(penalties[best])
        regressands = torch.zeros(len(scores), self.targets.shape[1])
        for fold in folds.unique():
            regressands[folds == fold] = self._read_without(
                indices[is_shared & (folds == fold)], held_out[best, folds == fold]
            )
        return LinearMap(components.axes @ weight, bias, self.shift), held_out[best], regressands

    def agreement(self, moments: Tensor, responses: Tensor) -> Tensor:
        """Give the (n,) cosines of a subject's held-out ``responses`` with the shared ones; NaN at other moments."""
        indices = positions_in(self.moments, moments)
        return torch.cosine_similarity(responses, self.responses[indices]).where(indices >= 0, torch.nan)

    def labelled(self, stretches: Sequence[tuple[Tensor, Tensor]], width: int) -> Examples | None:
        """Label a new viewer's (scans, places) with what the others saw there. Scans elsewhere are left out."""
        scans, places, samples = [], [], []
        for stretch_scans, stretch_places in stretches:
            is_known = positions_in(self.places, stretch_places) >= 0
            parts = torch.arange(len(is_known)).split(is_known.unique_consecutive(return_counts=True)[1].tolist())
            for rows in (rows for rows in parts if is_known[rows[0]]):
                scans.append(stretch_scans[rows])
                places.append(stretch_places[rows])
                samples.append(self.place_moments[positions_in(self.places, places[-1])])
        if sum(map(len, samples)) < MIN_MOMENTS:
            return None
        divided = [self.shots[indices].unique_consecutive(return_counts=True) for indices in samples]
        shots, lengths = (torch.cat(parts) for parts in zip(*divided, strict=True))
        return Examples(
            scans=torch.cat(scans),
            lengths=lengths,
            codes=self.targets[shots, :width],
            features=self.targets[shots, width:],
            captions=[self.captions[shot] for shot in shots.tolist()],
            samples=[len(sample_shots) for sample_shots, _ in divided],
            repeats=[1] * len(samples),
            names=list(range(len(samples))),
            moments=self.moments[torch.cat(samples)],
            places=torch.cat(places),
        )

    def _read_without(self, left_out: Tensor, responses: Tensor) -> Tensor:
        """Decode regressands from ``responses`` by a readout that has not seen the moments ``left_out``."""
        key = left_out.unique().numpy().tobytes()
        if key not in self._readouts_without:  # viewers of one film have the same folds
            is_kept, true = ~torch.isin(torch.arange(len(self.moments)), left_out), self.targets[self.shots]
            path = RidgePath([(self.responses[is_kept], true[is_kept])])
            weight, bias = path.solve(self.penalty)
            self._readouts_without[key] = LinearMap(weight, bias + (true.mean(dim=0) - path.y_mean.float()), shift=0)
        return self._readouts_without[key](responses)

    @cached_property
    def _readouts_without(self) -> dict[bytes, LinearMap]:
        return {}


def positions_in(known: Tensor, wanted: Tensor) -> Tensor:
    """Give the index in ``known`` of each of the ``wanted`` hashes, or -1."""
    position = {key: index for index, key in enumerate(known.tolist())}
    return torch.tensor([position.get(key, -1) for key in wanted.tolist()], dtype=torch.long)


def _labels(
    subjects: Sequence[Examples], indices: Sequence[Tensor], n_moments: int
) -> tuple[Tensor, Tensor, list[str | None]]:
    """Collect each moment's shot, and those shots' regressands and captions, from the first subject who saw it."""
    shots, n_before = torch.full((n_moments,), -1), 0
    for examples, rows in zip(subjects, indices, strict=True):
        is_new = (rows >= 0) & (shots[rows] < 0)
        shots[rows[is_new]] = n_before + torch.repeat_interleave(examples.lengths)[is_new]
        n_before += len(examples.lengths)
    used, shots = shots.unique(return_inverse=True)
    captions = [caption for examples in subjects for caption in examples.captions]
    regressands = torch.cat([examples.regressands for examples in subjects])
    return shots, regressands[used], [captions[shot] for shot in used.tolist()]


def _means_at(rows: Tensor, indices: Tensor, moments: Tensor) -> Tensor:
    """Average a subject's rows by moment, to (n_moments, width). A moment that they did not see gets 0."""
    means = torch.zeros(len(moments), rows.shape[1])
    sums = means.index_add(0, indices[indices >= 0], rows[indices >= 0])
    return sums / indices[indices >= 0].bincount(minlength=len(moments)).clamp(min=1)[:, None]


def _canonical_variates(scores: Sequence[Tensor]) -> Tensor:
    """Give the (n_moments, k) shared components, each scaled by its eigenvalue relative to the first."""
    joined = torch.cat(list(scores), dim=1)
    n_components = min(MAX_SHARED_COMPONENTS, len(joined) // ROWS_PER_COMPONENT)
    variates, singular_values, _ = leading_svd(joined - joined.mean(dim=0), n_components)
    return variates * len(joined) ** 0.5 * (singular_values / singular_values[0]).square()


def _choose_penalty(responses: Tensor, codes: Tensor) -> tuple[float, Tensor]:
    """Choose the readout's penalty by the held-out cosine with the (n_moments, width) ``codes``, and give those too."""
    codes = codes - codes.mean(dim=0)
    penalties = [penalty * float(responses.square().mean()) * len(codes) for penalty in READOUT_PENALTIES]
    held_out = held_out_predictions(responses, codes, contiguous_folds(len(codes)), penalties, about_fit_mean=True)
    best = int(torch.cosine_similarity(held_out, codes, dim=2).mean(dim=1).argmax())
    return penalties[best], held_out[best]
