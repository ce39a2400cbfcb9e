"""Find the right stimulus from a decoded embedding, and the reverse."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field

from fmri_decode import registry
from fmri_decode.errors import UserError
from fmri_decode.evaluation.identification import Vectors, n_way, rivals
from fmri_decode.evaluation.metric import Measure, Metric, Rate, obtaining
from fmri_decode.evaluation.pair import Pair, Reference, Shown, partners
from fmri_decode.io.progress import progress
from fmri_decode.pretrained.embedders import Drawable, Embedder

BATCH_SIZE = 16


class RetrievalMetrics(Metric):
    """Score top-1 retrieval between decoded and true embeddings. It needs a folder that `predict` wrote.

    Args:
        target: The model's target to compare in. By default its first of pictures, or else of captions.
        ways: Candidates in a draw, as in MindEye2. A subject with fewer has all of them.
    """

    def __init__(self, *, target: str | None = None, ways: Annotated[int, Field(ge=2)] = 300) -> None:
        how = f"among {ways} of the subject's (all, if fewer), by cosine; exact over all draws"
        super().__init__(
            {
                "image_retrieval": Rate(
                    f"a true embedding finds its decoded one {how}",
                    baseline="chance",
                    title="Retrieval of the scans from the stimulus",
                    in_own_space=True,
                ),
                "brain_retrieval": Rate(
                    f"a decoded embedding finds its true one {how}",
                    baseline="chance",
                    title="Retrieval of the stimulus from the scans",
                    in_own_space=True,
                ),
            }
        )
        self._target, self._ways = target, ways

    def measure(self, pairs: Sequence[Pair], reference: Reference) -> Iterator[Measure]:
        shots = [shot for pair in pairs for shot in pair.shots if shot.embeddings and shot.references != ("",)]
        if not (shots and reference.targets) or not (chosen := self._choose(reference, shots[0])):
            return
        target, embedder = chosen
        keys = {id(s): "".join(s.references[:1]) or None if embedder.modality == "text" else s.truth for s in shots}
        shots = [shot for shot in shots if keys[id(shot)] is not None]
        _, firsts, truths = np.unique([str(keys[id(shot)]) for shot in shots], return_index=True, return_inverse=True)
        if len(firsts) < 2:
            return
        decoded, true = Vectors(centred=False), Vectors(centred=False)
        for start in progress(range(0, len(firsts), BATCH_SIZE), "Embedding the truth", "batch"):
            contents = [_content(shots[first], embedder) for first in firsts[start : start + BATCH_SIZE]]
            with obtaining():
                true.add(torch.from_numpy(embedder.embed(contents)))
        for shot in shots:
            decoded.add(torch.from_numpy(shot.embeddings()[target])[None])  # type: ignore[misc]
        self.model = f"the target {target}: {embedder.source()}"
        others = partners(len(shots))
        forward = rivals(decoded, true, np.vstack([truths, truths[others]]), np.arange(len(firsts)))[1]
        # Each shot's true embedding is the query in turn. Decodings of the same stimulus are no rivals.
        answers = np.vstack([np.arange(len(shots)), others])
        backward = rivals(true.repeated(truths), decoded, answers, truths)[1]
        n_backward = torch.from_numpy(len(shots) - np.bincount(truths)[truths[answers]])
        for name, counts, n_others in (
            ("image_retrieval", backward, n_backward),
            ("brain_retrieval", forward, torch.tensor(len(firsts) - 1)),
        ):
            n = (n_others + 1).clamp(max=self._ways)
            values, *shuffled = n_way(counts, n_others, n)
            yield Measure(name, shots, values, shuffled, 1 / n.expand_as(counts)[0])

    def _choose(self, reference: Reference, shot: Shown) -> tuple[str, Embedder] | None:
        decoded = shot.embeddings() if shot.embeddings else {}
        built = {name: registry.build("embedder", spec) for name, spec in reference.targets.items() if name in decoded}
        usable = {name: embedder for name, embedder in built.items() if embedder.modality != "video"}
        if self._target and self._target not in usable:
            raise UserError(f"retrieval has no target {self._target!r}. The model decodes {list(usable)}.")
        names = [self._target] if self._target else [n for n, e in usable.items() if not isinstance(e, Drawable)]
        if not (name := min(names, key=lambda name: usable[name].modality != "image", default=None)):
            return None
        usable[name].device = self.device
        return name, usable[name]


def _content(shot: Shown, embedder: Embedder) -> Any:
    return shot.true_picture() if embedder.modality == "image" and shot.true_picture else shot.references[0]
