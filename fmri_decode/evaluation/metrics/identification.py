"""Identify what was shown among everything else that the test showed."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Annotated, Any, cast

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from fmri_decode import registry
from fmri_decode.datamodules.targets import look_up_in_caches
from fmri_decode.errors import UserError
from fmri_decode.evaluation.chance import N_NULL_DRAWS, exchanges
from fmri_decode.evaluation.metric import Measure, Metric, NotComputed, Ranking, Rate, obtaining
from fmri_decode.evaluation.pair import RETRIEVED, Pair, Reference, Shown, partners
from fmri_decode.evaluation.ranking import circularly_shifted, likeliest, rival_counts
from fmri_decode.inference.joined_space import JoinedSpace
from fmri_decode.io.media import read_picture
from fmri_decode.models.ranking import Standing
from fmri_decode.pretrained.embedders import BATCH_SIZE, Embedder, Remembering

MAX_VALUES = 1 << 28
MIN_STRETCHES = 4
N_LIKELIEST = 5
TIME_SHIFTS = "circular time shifts"

Centres = dict[str, np.ndarray]


@dataclass
class _Spans:
    """These are spans of a subject's test scans laid end to end, and the (n_candidates, width) truths to find."""

    items: list[Shown]
    firsts: Tensor
    lengths: Tensor
    candidates: Tensor
    answers: Tensor
    tr: float | None
    has_splices: bool
    is_shifted: bool
    """Whether chance shifts the scans in time, as for a film. Otherwise the spans' outputs change places."""

    @cached_property
    def exchanged(self) -> np.ndarray:
        """Give (N_NULL_DRAWS, n_spans): the span whose output, or whose time, each span meets under chance."""
        if self.is_shifted:
            middles = circularly_shifted(self.firsts + self.lengths // 2, int(self.firsts[-1] + self.lengths[-1]))[1:]
            return (torch.searchsorted(self.firsts, middles, right=True) - 1).numpy()
        return exchanges(self.items, self.answers.numpy(), self.candidates[self.answers].numpy())


class IdentificationMetrics(Metric):
    """Score rank accuracy and top-k of decoded embeddings and written captions, by shot and by longer stretches.

    Args:
        target: The model's target to compare in. By default all that it weighs for captions, or else for pictures.
        top_k: The values of k.
        stretch_seconds: Consecutive shots of a run are joined into stretches of at least this long.
    """

    has_confound_floor = True

    def __init__(
        self,
        *,
        target: str | None = None,
        top_k: tuple[Annotated[int, Field(ge=1)], ...] = (1, 5),
        stretch_seconds: PositiveFloat = 30,
    ) -> None:
        how = "among the subject's distinct test stimuli of the fold, by cosine about the training mean"
        stretches = f"among the fold's stretches of {stretch_seconds:g} s or more, by cosine about the training mean"
        definitions = {}
        for prefix, among, of in (("", how, ""), ("stretch_", stretches, f" of {stretch_seconds:g} s stretches")):
            rank = f"share of the others that the true one beats, {among}; ties count half"
            definitions[f"{prefix}rank_accuracy"] = Rate(rank, baseline="chance", title=f"Rank accuracy{of}")
            for k in top_k:
                top = f"the true one is in the best {k} {among}"
                definitions[f"{prefix}top{k}_accuracy"] = Rate(top, baseline="chance", title=f"Top-{k} accuracy{of}")
        written = f"rank accuracy of the written captions, embedded again, {how}"
        definitions["caption_rank_accuracy"] = Rate(written, baseline="chance", title="Rank accuracy of the captions")
        pictures = (
            f"rank accuracy of the true picture by the decoded embedding, where the main score is of captions, {how}"
        )
        definitions["picture_rank_accuracy"] = Rate(pictures, baseline="chance", title="Rank accuracy among pictures")
        definitions[f"{RETRIEVED}rank_accuracy"] = Rate(
            f"rank accuracy of the retrieved pictures, embedded again, {how}",
            baseline="chance",
            title="Rank accuracy of the retrieved pictures",
        )
        judged = ("caption_rank_accuracy", f"{RETRIEVED}rank_accuracy")
        super().__init__({name: replace(d, in_own_space=name not in judged) for name, d in definitions.items()})
        self._sources: dict[str, dict[str, None]] = defaultdict(dict)
        self._target, self._top_k, self._stretch_seconds = target, top_k, stretch_seconds
        self._has_classes = False
        self._embedders: dict[str, Embedder] = {}
        self._embedded: dict[str, Remembering] = {}

    def measure(self, pairs: Sequence[Pair], reference: Reference) -> Iterator[Measure]:
        # Blocks of a few classes come back into step under many shifts in time.
        self._has_classes = reference.has_classes
        centres = pairs[0].centres() if pairs[0].centres else {}
        spaces = self._spaces(reference, centres)
        found = [(space, shots) for space in spaces if (shots := self._shots(pairs, space, space.centre(centres)))]
        for number, (space, shots) in enumerate(found):
            decoded = torch.cat([space.join(pair.scan_embeddings) for pair in pairs]) - space.centre(centres)  # type: ignore[arg-type]
            if len(decoded) != sum(pair.n_scans for pair in pairs):
                raise NotComputed("the decoded embeddings have other scans than the store. Run `predict` again.")
            rivals = _rivals(decoded, shots)
            if number:  # the pictures, beside captions
                yield from self._measures("picture_", space, rivals, shots, ())
            else:
                self._keep_rankings(decoded, shots, rivals, of_captions=space.modality == "text")
                yield from self._measures("", space, rivals, shots, self._top_k)
                if stretches := self._stretches(shots):
                    yield from self._measures("stretch_", space, _rivals(decoded, stretches), stretches, self._top_k)
            yield from (self._of_captions if space.modality == "text" else self._of_retrieved)(
                pairs, reference, space, centres
            )

    def model_of(self, name: str) -> str | None:
        return "; ".join(self._sources[name]) or None

    def _spaces(self, reference: Reference, centres: Centres) -> list[JoinedSpace]:
        """Give the spaces to rank in: that of the `target` option, or else those of captions and of pictures."""
        for name, spec in reference.targets.items():
            if name in centres and name not in self._embedders:
                self._embedders[name] = registry.build("embedder", spec)
                self._embedders[name].device = self.device
                self._embedded[name] = Remembering(self._embedders[name], look_up_in_caches(self._embedders[name]))
        usable = [name for name, e in self._embedders.items() if name in centres and e.modality != "video"]
        if self._target and self._target not in usable:
            raise UserError(f"identification has no target {self._target!r}. The model decodes {usable}.")
        names = [self._target] if self._target else usable
        return list(
            filter(None, (JoinedSpace.of(m, self._embedders, names, reference.spaces) for m in ("text", "image")))
        )

    def _of_captions(
        self, pairs: Sequence[Pair], reference: Reference, space: JoinedSpace, centres: Centres
    ) -> Iterator[Measure]:
        """Rank the true captions by the decoded ones, in the first target of text, which no fit has weighed."""
        captions = [caption for pair in pairs for caption in pair.captions]
        if not any(captions):
            return
        space = cast(
            JoinedSpace, JoinedSpace.of("text", self._embedders, [self._target] if self._target else centres, {})
        )
        centre = space.centre(centres)
        shots = cast(_Spans, self._shots(pairs, space, centre))
        # A contrastive model's centre is 0, about which all sentences are alike.
        known_captions = list(reference.training_captions) or [shot.references[0] for shot in shots.items]
        mean = centre if centre.any() else self._embed(space, known_captions, str).mean(dim=0)
        shots.candidates += centre - mean
        written = self._embed(space, [caption or known_captions[0] for caption in captions], str) - mean
        rivals = _rivals(written * torch.tensor(list(map(bool, captions)))[:, None], shots)
        yield from self._measures("caption_", space, rivals, shots, ())

    def _of_retrieved(
        self, pairs: Sequence[Pair], reference: Reference, space: JoinedSpace, centres: Centres
    ) -> Iterator[Measure]:
        """Rank the true pictures by the retrieved ones. A shot for which none was retrieved says nothing."""
        shown = [shot for pair in pairs for shot in pair.shots]
        if not (files := [shot.retrieved for shot in shown if shot.retrieved]):
            return
        centre = space.centre(centres)
        shots, by_shot = cast(_Spans, self._shots(pairs, space, centre)), torch.zeros(len(shown), len(centre))
        # Batch by batch, so that each file is read once for all the targets.
        batches = (files[start : start + BATCH_SIZE] for start in range(0, len(files), BATCH_SIZE))
        embedded = torch.cat([self._embed(space, batch, cache(read_picture)) for batch in batches])
        by_shot[[bool(shot.retrieved) for shot in shown]] = embedded - centre
        by_scan = by_shot.repeat_interleave(torch.tensor([shot.n_scans for shot in shown]), 0)
        yield from self._measures(RETRIEVED, space, _rivals(by_scan, shots), shots, ())

    def _shots(self, pairs: Sequence[Pair], space: JoinedSpace, centre: Tensor) -> _Spans | None:
        """Collect the true shots that have a caption or picture for the space; None unless two of those differ."""
        shots = [shot for pair in pairs for shot in pair.shots]
        lengths = torch.tensor([shot.n_scans for shot in shots])
        is_text = space.modality == "text"
        keys = [("".join(shot.references[:1]) or None) if is_text else shot.truth for shot in shots]
        shown = {key: shot for key, shot in zip(keys, shots, strict=True) if key is not None}
        if len(shown) < 2:
            return None
        if int(lengths.sum()) * len(centre) > MAX_VALUES:
            raise NotComputed(
                f"the test split is too large for the {len(centre):,} values of {list(space.scales)}. Use `retrieval`."
            )
        truths = self._embed(space, list(shown), lambda key: key if is_text else shown[key].true_picture())  # type: ignore[misc]
        candidate_of = {key: index for index, key in enumerate(shown)}
        kept = [index for index, key in enumerate(keys) if key is not None]
        return _Spans(
            items=[shots[index] for index in kept],
            firsts=(lengths.cumsum(dim=0) - lengths)[kept],
            lengths=lengths[kept],
            candidates=truths - centre,
            answers=torch.tensor([candidate_of[keys[index]] for index in kept]),  # type: ignore[index]
            tr=pairs[0].tr,
            has_splices=any(pair.splice for pair in pairs),
            is_shifted=bool(pairs[0].tr) and not self._has_classes,
        )

    def _stretches(self, shots: _Spans) -> _Spans | None:
        """Join each run's shots into stretches, whose truth is the mean over their scans. Leftovers make none."""
        groups, first_shot = [], 0
        for index, (item, end) in enumerate(zip(shots.items, (shots.firsts + shots.lengths).tolist(), strict=True)):
            if first_shot > index or shots.items[first_shot].owner != item.owner:
                first_shot = index
            if (end - shots.firsts[first_shot]) * (shots.tr or 0) >= self._stretch_seconds - 1e-6:
                groups.append(slice(first_shot, index + 1))
                first_shot = index + 1
        if len(groups) < MIN_STRETCHES:
            return None
        weights = [shots.lengths[group] / shots.lengths[group].sum() for group in groups]
        means = [weight @ shots.candidates[shots.answers[g]] for weight, g in zip(weights, groups, strict=True)]
        candidates, answers = torch.stack(means).round(decimals=5).unique(dim=0, return_inverse=True)
        firsts, lasts = torch.tensor([[group.start, group.stop - 1] for group in groups]).T
        lengths = shots.firsts[lasts] + shots.lengths[lasts] - shots.firsts[firsts]
        items = [shots.items[group.start] for group in groups]
        stretches = _Spans(items, shots.firsts[firsts], lengths, candidates, answers, shots.tr, shots.has_splices, True)
        return stretches if len(candidates) > 1 else None

    def _measures(
        self,
        prefix: str,
        space: JoinedSpace,
        rivals: Standing,
        spans: _Spans,
        top_k: Sequence[int],
    ) -> Iterator[Measure]:
        n_candidates = len(spans.candidates)
        scores = {"rank": (rivals.rank_accuracy, 0.5)}
        scores |= {f"top{k}": (rivals.top_k_accuracy(k), min(1, k / n_candidates)) for k in top_k}
        for name, (values, chance) in scores.items():
            real, *draws = values.numpy()
            null, shuffled = draws[:N_NULL_DRAWS], draws[N_NULL_DRAWS:]
            measure = Measure(f"{prefix}{name}_accuracy", spans.items, real, baseline=np.full(len(real), chance))
            self._sources[f"{prefix}{name}_accuracy"] |= dict.fromkeys(space.sources())
            answers = spans.answers.numpy()
            floor = {"shuffled": null, "shuffled_by": TIME_SHIFTS} if spans.is_shifted else {"shuffled": shuffled}
            # Spliced clips use each shot many times, which chance does not allow for.
            test = {} if spans.has_splices else {"null": null, "n_moved": (answers[spans.exchanged] != answers).sum(1)}
            yield replace(measure, **floor, **test)  # type: ignore[arg-type]

    def _keep_rankings(self, decoded: Tensor, shots: _Spans, rivals: Standing, of_captions: bool) -> None:
        """Note where each shot's own stimulus ranks, and which candidates come first."""
        n_candidates = len(shots.candidates)
        better, tied, accuracies = rivals.better[0], rivals.tied[0], rivals.rank_accuracy[0].tolist()
        best = likeliest(decoded, shots.firsts, shots.lengths, shots.candidates, N_LIKELIEST).tolist()
        shot_showing = dict(zip(shots.answers.tolist(), shots.items, strict=True))
        for index, shot in enumerate(shots.items):
            leaders = [shot_showing[candidate] for candidate in best[index]]
            counts = int(better[index]), int(tied[index]), n_candidates
            self.rankings[id(shot)] = Ranking(*counts, accuracies[index], leaders, of_captions)

    def _embed(self, space: JoinedSpace, keys: Sequence[Any], content_of: Callable[[Any], Any]) -> Tensor:
        """Give the (len(keys), width) embeddings of captions or pictures, each computed once for all subjects."""
        with obtaining():
            return space.join(lambda target: self._embedded[target](keys, content_of))


def _rivals(decoded: Tensor, spans: _Spans) -> Standing:
    """Give the `rival_counts` of the spans: as they are, under chance and, unless that shifts, freely shuffled."""
    if spans.is_shifted:
        starts = circularly_shifted(spans.firsts, len(decoded))
        return rival_counts(decoded, starts, spans.lengths, spans.candidates, spans.answers)
    firsts, lengths, n_spans = spans.firsts.tolist(), spans.lengths.tolist(), len(spans.items)
    means = torch.stack([decoded[first : first + n].mean(dim=0) for first, n in zip(firsts, lengths, strict=True)])
    outputs = torch.from_numpy(np.vstack([np.arange(n_spans), spans.exchanged, partners(n_spans)]))
    return rival_counts(means, outputs, torch.ones(n_spans, dtype=torch.long), spans.candidates, spans.answers)
