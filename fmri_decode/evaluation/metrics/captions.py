"""Measure how well captions were decoded, scan by scan."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated

import numpy as np

from fmri_decode import registry
from fmri_decode.evaluation.metric import Definition, Measure, Metric, Rate, obtaining
from fmri_decode.evaluation.pair import Pair, Reference, Shown, captioned, shuffles
from fmri_decode.io.text import words
from fmri_decode.pretrained.embedders import Embedder

MAX_CONSTANTS = 1000
BATCH_SIZE = 64
CONSTANT = "the best constant answer"
EmbedderSpec = Annotated[registry.Spec, registry.PlugIn("embedder")]


class CaptionMetrics(Metric):
    """Score exact matches and sentence similarity of the caption at each scan.

    Args:
        embedder: The text embedder whose cosine is the similarity.
    """

    def __init__(self, *, embedder: EmbedderSpec = "text") -> None:
        accuracy = (
            "share of scans or stimuli with the first true caption, letter case and punctuation aside; blanks count"
        )
        similarity = (
            "cosine with the first true caption, mean over scans or stimuli; a blank scores 1 against a blank and 0 "
            "against any caption"
        )
        shown = "over the scans of runs in which a stimulus was shown, so that finding the blanks earns nothing"
        super().__init__(
            {
                "caption_accuracy": Rate(accuracy, baseline=CONSTANT, title="Classification accuracy"),
                "caption_similarity": Definition(
                    similarity, baseline=CONSTANT, title="Similarity of the captions' meaning"
                ),
                "stimulus_accuracy": Rate(
                    f"caption_accuracy {shown}", baseline=CONSTANT, title="Classification accuracy during stimuli"
                ),
                "stimulus_similarity": Definition(
                    f"caption_similarity {shown}",
                    baseline=CONSTANT,
                    title="Similarity of the captions' meaning during stimuli",
                ),
            }
        )
        self._vectors = _CaptionVectors(embedder)

    def model_of(self, name: str) -> str | None:
        return self.model if name.endswith("similarity") else None

    def measure(self, pairs: Sequence[Pair], reference: Reference) -> Iterator[Measure]:
        shots, answers = [], []
        for pair in pairs:
            captions = iter(pair.captions)
            for shot in pair.shots:
                # Where others have a caption, none is a blank.
                scan_counts = Counter(caption or "" for caption in itertools.islice(captions, shot.n_scans))
                if shot.references:
                    shots.append(shot)
                    answers.append(scan_counts)
        during_stimuli = [index for index, shot in enumerate(shots) if shot.references[0]]
        # Of pictures without captions, only the blanks would be left to score.
        if not during_stimuli or all(caption is None for pair in pairs for caption in pair.captions):
            return
        by_prefix = {"caption": _DecodedCaptions(shots, answers)}
        if pairs[0].tr:
            by_prefix["stimulus"] = _DecodedCaptions(
                [shots[i] for i in during_stimuli], [answers[i] for i in during_stimuli]
            )
        for prefix, decoded in by_prefix.items():
            yield decoded.accuracy(f"{prefix}_accuracy")
        # Any answer that the model gave is a constant to try, so shuffling its answers cannot be expected to win.
        true = [shot.references[0] for shot in shots]
        constants = list({"", *reference.training_captions[:MAX_CONSTANTS], *itertools.chain(*answers), *true})
        vectors = self._vectors.of(constants)
        self.model = self._vectors.embedder.source()
        for prefix, decoded in by_prefix.items():
            yield decoded.similarity(f"{prefix}_similarity", vectors, constants)


class _DecodedCaptions:
    """This holds true shots and, for each, how many of its scans were given each decoded caption."""

    def __init__(self, shots: Sequence[Shown], answers: Sequence[Counter[str]]) -> None:
        self._shots, self._answers = shots, answers
        self._true = [shot.references[0] for shot in shots]
        self._lengths = np.array([shot.n_scans for shot in shots])

    def accuracy(self, name: str) -> Measure:
        """Measure the share of the scans whose caption has the true one's words."""
        scans_by_caption: Counter[tuple[str, ...]] = Counter()
        for caption, length in zip(self._true, self._lengths, strict=True):
            scans_by_caption[words(caption)] += length
        return self._measure(name, lambda a, b: words(a) == words(b), max(scans_by_caption.values()))

    def similarity(self, name: str, vectors: dict[str, np.ndarray], constants: Sequence[str]) -> Measure:
        """Measure the mean cosine of the captions' ``vectors``, beside that of the best of the ``constants``."""
        true_sum = sum(length * vectors[caption] for caption, length in zip(self._true, self._lengths, strict=True))
        best_constant_sum = max(vectors[constant] @ true_sum for constant in constants)
        return self._measure(name, lambda a, b: vectors[a] @ vectors[b], best_constant_sum)

    def _measure(self, name: str, agreement: Callable[[str, str], float], best_constant_sum: float) -> Measure:
        def rows(answers: Sequence[Counter[str]]) -> np.ndarray:
            means = [
                sum(n * agreement(caption, truth) for caption, n in scan_counts.items()) / scan_counts.total()
                for scan_counts, truth in zip(answers, self._true, strict=True)
            ]
            return np.stack([self._lengths * means, self._lengths], axis=1)

        shuffled, constant = map(rows, shuffles(self._answers)), [[best_constant_sum, self._lengths.sum()]]
        return Measure(name, self._shots, rows(self._answers), shuffled, constant)


class ClipTextMetric(Metric):
    """Compute MindShot's CLIP text score: the cosine of the decoded and the true caption.

    Args:
        embedder: The CLIP. The paper names none for scoring; the default is OpenAI's ViT-B/32, as in MindEye2.
    """

    def __init__(
        self,
        *,
        embedder: EmbedderSpec = {"name": "open_clip_text", "model": "timm/vit_base_patch32_clip_224.openai"},  # noqa: B006
    ) -> None:
        protocol = "cosine of the decoded and the first true caption under CLIP, mean over shots that are not blank"
        super().__init__({"clip_text": Definition(protocol, title="CLIP similarity of the captions")})
        self._vectors = _CaptionVectors(embedder)

    def measure(self, pairs: Sequence[Pair], reference: Reference) -> Iterator[Measure]:
        if not (shots := captioned(pairs)):
            return
        decoded, true = [shot.caption or "" for shot in shots], [shot.references[0] for shot in shots]
        vector = self._vectors.of(decoded + true)
        self.model = self._vectors.embedder.source()
        values, *shuffled = (
            [vector[a] @ vector[b] for a, b in zip(decoded, pairing, strict=True)]
            for pairing in (true, *shuffles(true))
        )
        yield Measure("clip_text", shots, values, shuffled)


class _CaptionVectors:
    """This embeds each caption once, as a unit vector with one more axis that belongs to the blank alone."""

    def __init__(self, spec: registry.Spec) -> None:
        self.embedder: Embedder = registry.build("embedder", spec)
        self._known: dict[str, np.ndarray] = {}

    def of(self, captions: Sequence[str]) -> dict[str, np.ndarray]:
        """Give the vectors by caption, of these ``captions`` and of all earlier ones."""
        new = sorted({"a", *captions} - self._known.keys() - {""}, key=lambda caption: (len(caption), caption))
        for start in range(0, len(new), BATCH_SIZE):
            batch = new[start : start + BATCH_SIZE]
            with obtaining():
                vectors = self.embedder.embed(batch).reshape(len(batch), -1).astype(np.float64)
            for caption, vector in zip(batch, vectors, strict=True):
                self._known[caption] = np.append(vector / np.linalg.norm(vector), 0)
        return self._known | {"": np.append(np.zeros(len(self._known["a"]) - 1), 1)}
