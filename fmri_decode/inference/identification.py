"""Score candidate captions or pictures against decoded embeddings."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch.utils.data import BatchSampler

from fmri_decode.errors import UserError
from fmri_decode.inference.candidates import Candidate, content_of, modality_of
from fmri_decode.inference.joined_space import JoinedSpace
from fmri_decode.inference.model import DecodingModel
from fmri_decode.io.progress import progress
from fmri_decode.predictions import Decoded, DecodedShot, embeddings_of

BATCH_SIZE = 32
N_LISTED = 5
MAX_VALUES = 1 << 29
MAX_OVERHANG = 30.0
MAX_SHARE_OF_RUN = 0.9


class CandidateScorer:
    """This embeds the candidates once, in the model's joined ``space`` for their kind."""

    def __init__(self, model: DecodingModel, candidates: Sequence[Candidate], device: torch.device) -> None:
        assert model.info is not None
        centres, modality = model.centres(next(iter(model.info.n_voxels))), modality_of(candidates)
        space = JoinedSpace.of(modality, model.embedders(device), centres, model.space_weights())
        if space is None:
            wanted, other = ("captions", "pictures") if modality == "text" else ("pictures", "captions")
            raise UserError(
                f"this model decodes no embedding of {wanted}; it decodes {list(centres)}. Give {other} as the "
                f"candidates, or fit a model on data that has {wanted}."
            )
        self.space, self._model, self.candidates = space, model, candidates
        self._embeddings = embedded_candidates(space, candidates, len(space.centre(centres)))
        self._directions: tuple[str, Tensor] | None = None

    def scores(self, decoded: Tensor, subject: str) -> np.ndarray:
        """Give the (n, n_candidates) cosines with (n, width) ``decoded`` embeddings, about the subject's centre."""
        centre = self.space.centre(self._model.centres(subject))
        if self._directions is None or self._directions[0] != subject:
            self._directions = subject, normalize(self._embeddings - centre)
        return (normalize(decoded - centre) @ self._directions[1].T).numpy()

    def of_shots(self, shots: Sequence[DecodedShot], subject: str) -> np.ndarray:
        """Give the `scores` of decoded shots."""
        return self.scores(self.space.join(partial(embeddings_of, shots)), subject)

    def add_to(self, decoded: Decoded, subject: str) -> None:
        """Give a decoded sample all its shots' scores, and list each shot's likeliest candidates in its notes."""
        decoded.candidate_scores = self.of_shots(decoded.shots, subject)
        for shot, scores in zip(decoded.shots, decoded.candidate_scores, strict=True):
            shot.notes["candidates"] = [
                {"index": index, "candidate": self._name(index), "score": round(float(scores[index]), 4)}
                for index in np.argsort(-scores, kind="stable")[:N_LISTED].tolist()
            ]

    def _name(self, index: int) -> str:
        candidate = self.candidates[index]
        return candidate[0] if isinstance(candidate, tuple) else getattr(candidate, "name", str(index))


def embedded_candidates(space: JoinedSpace, candidates: Sequence[Candidate], width: int) -> Tensor:
    """Embed the candidates as (len(candidates), width). One with several captions gets their mean."""
    if len(candidates) * width > MAX_VALUES:
        raise UserError(f"the targets {list(space.scales)} allow {MAX_VALUES // width:,} candidates. Give fewer.")
    items = [
        (index, item) for index, one in enumerate(candidates) for item in (one if isinstance(one, tuple) else [one])
    ]
    # Captions of like length need little padding.
    items.sort(key=lambda pair: len(str(pair[1])))
    sums = torch.zeros(len(candidates), width)
    for batch in progress(list(BatchSampler(items, BATCH_SIZE, False)), "Embedding the candidates", "batch"):  # type: ignore[arg-type]
        indices, contents = zip(*batch, strict=True)
        sums.index_add_(0, torch.tensor(indices), space.embed(list(map(content_of, contents))))
    return sums.div_(torch.tensor([index for index, _ in items]).bincount()[:, None])


def span_means(per_scan: Tensor, spans: Sequence[tuple[float, float]], tr: float, run_seconds: float) -> Tensor:
    """Average (n_scans, n_values) over each (onset, duration) in seconds, weighing scans by how much it covers of them.

    The run was recorded for ``run_seconds``. The lag takes its last scans, for which the last that is left stands in.
    A span that passes either end by up to `MAX_OVERHANG` seconds is cut short, as an event is.
    """
    try:
        onsets, durations = np.asarray(spans, float).reshape(len(spans), 2).T
    except (TypeError, ValueError) as error:
        raise UserError("`spans` must be a list of (onset, duration), in seconds.") from error
    ends = onsets + durations
    overhangs = np.maximum(-onsets, ends - run_seconds)
    is_inside = (durations >= 0) & ((ends > 0) | (onsets == 0)) & (onsets < run_seconds) & (overhangs <= MAX_OVERHANG)
    if not is_inside.all():
        raise UserError(
            f"the span {tuple(spans[int(is_inside.argmin())])} is not inside the {run_seconds:g} s of these scans. "
            "Give (onset, duration) in seconds from the first of them."
        )
    if (np.minimum(ends, run_seconds) - onsets.clip(min=0) > MAX_SHARE_OF_RUN * run_seconds).any():
        raise UserError(
            "a span covers all the scans, whose mean is removed when they are z-scored, so it would score nothing. "
            "Give the whole run as `scans`, and the part to ask about as a span."
        )
    means = torch.zeros(len(spans), per_scan.shape[1])
    for mean, start, stop in zip(means, onsets.clip(min=0) / tr, ends / tr, strict=True):
        first = min(int(start + 1e-6), len(per_scan) - 1)
        scans = np.arange(first, min(max(first + 1, int(np.ceil(stop - 1e-6))), len(per_scan)))
        cover = (np.minimum(scans + 1, stop) - np.maximum(scans, start)).clip(min=1e-6)
        mean += torch.from_numpy(cover / cover.sum()).float() @ per_scan[scans]
    return means
