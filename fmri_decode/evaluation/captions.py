"""How well captions were decoded, scan by scan."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated

import numpy as np

from fmri_decode import registry
from fmri_decode.evaluation.metric import Metric, Pair, Reference, Score
from fmri_decode.text import words

MAX_CONSTANTS = 1000
BATCH_SIZE = 64


class CaptionMetrics(Metric):
    """Exact matches and sentence similarity of the caption at each scan, beside the best constant answer.

    Args:
        embedder: The text embedder whose cosine is the similarity.
    """

    def __init__(self, *, embedder: Annotated[registry.Spec, registry.PlugIn("embedder")] = "text") -> None:
        self._embedder = registry.build("embedder", embedder)
        self._vectors: dict[str, np.ndarray] = {}

    def score(self, pairs: Sequence[Pair], reference: Reference) -> dict[str, Score]:
        counts = Counter(
            (decoded or "", true)  # where others have a caption, none is a blank
            for pair in pairs
            for decoded, true in zip(pair.captions, pair.true_captions, strict=True)
            if true is not None
        )
        if not counts or all(caption is None for pair in pairs for caption in pair.captions):
            return {}
        decoded, true = map(list, zip(*counts, strict=True))
        weights = np.array(list(counts.values())) / counts.total()
        # Any answer that the model gave is a constant to try, so shuffling its answers cannot beat the floor.
        constants = list(dict.fromkeys(["", *reference.training_captions[:MAX_CONSTANTS], *decoded, *true]))
        unit = "scans" if pairs[0].is_run else "stimuli"

        shares: Counter[tuple[str, ...]] = Counter()
        for caption, weight in zip(true, weights, strict=True):
            shares[words(caption)] += weight
        accuracy = _score(
            weights @ [words(a) == words(b) for a, b in counts],
            {constant: shares[words(constant)] for constant in constants},
            f"share of {unit} whose caption is the true one, letter case and punctuation aside; blanks count",
        )
        true_vectors = self._embed(true)
        source = self._embedder.identity().get("source", ["the embedder"])
        similarity = _score(
            weights @ (self._embed(decoded) * true_vectors).sum(axis=1),
            dict(zip(constants, self._embed(constants) @ (weights @ true_vectors), strict=True)),
            f"cosine of the captions under {'@'.join(source)}, mean over {unit}; a blank scores 1 against "
            "a blank and 0 against any caption",
        )
        return {"caption_accuracy": accuracy, "caption_similarity": similarity}

    def _embed(self, captions: Sequence[str]) -> np.ndarray:
        """Unit vectors, with one more axis that belongs to the blank alone."""
        new = sorted({"a", *captions} - self._vectors.keys() - {""}, key=lambda caption: (len(caption), caption))
        for start in range(0, len(new), BATCH_SIZE):
            some = new[start : start + BATCH_SIZE]
            for caption, vector in zip(some, self._embedder.embed(some), strict=True):
                self._vectors[caption] = np.append(vector / np.linalg.norm(vector), 0)
        blank = np.append(np.zeros(len(self._vectors["a"]) - 1), 1)
        return np.stack([self._vectors[caption] if caption else blank for caption in captions])


def _score(value: float, constants: dict[str, float], protocol: str) -> Score:
    best = max(constants, key=lambda constant: constants[constant])
    answer = f'"{best}"' if best else "blank"
    return Score(float(value), float(constants[best]), protocol, f"the best constant answer: always {answer}")
