"""Measure how well captions were decoded, scan by scan."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
import scipy
import torch
from torch.nn.functional import normalize

from fmri_decode import registry
from fmri_decode.evaluation.chance import exchanges
from fmri_decode.evaluation.metric import Definition, Measure, Metric, Rate, obtaining
from fmri_decode.evaluation.pair import Pair, Reference, Shown, captioned, partners, shuffles
from fmri_decode.inference.joined_space import JoinedSpace
from fmri_decode.io.text import words
from fmri_decode.pretrained.embedders import BATCH_SIZE, Embedder, Remembering

MAX_CONSTANTS = 1000
MAX_OFFERED = 10_000
CONSTANT = "the constant answer that is best in training"
EmbedderSpec = Annotated[registry.Spec, registry.PlugIn("embedder")]


class CaptionMetrics(Metric):
    """Score exact matches and sentence similarity of the caption at each scan.

    Args:
        embedder: The text embedder whose cosine is the similarity.
    """

    has_confound_floor = True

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
        training = dict(Counter(reference.training_scans).most_common(MAX_CONSTANTS))
        # Spliced clips use each shot many times, which no exchange allows for.
        has_null = not any(pair.splice for pair in pairs)
        by_prefix = {"caption": _DecodedCaptions(shots, answers, training, has_null and not pairs[0].tr)}
        if pairs[0].tr:
            shown = [shots[i] for i in during_stimuli], [answers[i] for i in during_stimuli]
            by_prefix["stimulus"] = _DecodedCaptions(*shown, {c: n for c, n in training.items() if c}, has_null)
        for prefix, decoded in by_prefix.items():
            yield decoded.accuracy(f"{prefix}_accuracy")
        vectors = self._vectors.of([*training, *itertools.chain(*answers), *(shot.references[0] for shot in shots)])
        self.model = self._vectors.embedder.source()
        for prefix, decoded in by_prefix.items():
            yield decoded.similarity(f"{prefix}_similarity", vectors)


class _DecodedCaptions:
    """This holds true shots and, for each, how many of its scans were given each decoded caption.

    ``training`` counts the scans of each training caption, by which a constant answer is chosen.
    """

    def __init__(
        self, shots: Sequence[Shown], answers: Sequence[Counter[str]], training: Mapping[str, int], has_null: bool
    ) -> None:
        self._shots, self._training, self._has_null = shots, training, has_null
        self._lengths = np.array([shot.n_scans for shot in shots])
        self._true, self._truths = _numbered([shot.references[0] for shot in shots])
        self._decoded, columns = _numbered([caption for scan_counts in answers for caption in scan_counts])
        shares = [n / scan_counts.total() for scan_counts in answers for n in scan_counts.values()]
        self._shares = scipy.sparse.csr_array((shares, columns, np.cumsum([0, *map(len, answers)])))

    def accuracy(self, name: str) -> Measure:
        """Measure the share of the scans whose caption has the true one's words."""
        by_words: Counter[tuple[str, ...]] = Counter()
        for caption, n_scans in self._training.items():
            by_words[words(caption)] += n_scans
        constants = [constant for constant, _ in by_words.most_common(1)]
        _, numbers = _numbered([*map(words, self._true), *map(words, self._decoded), *constants])
        true, answered = np.split(numbers, [len(self._true)])
        return self._measure(name, answered[:, None] == true, true[self._truths], None)

    def similarity(self, name: str, vectors: dict[str, np.ndarray]) -> Measure:
        """Measure the mean cosine of the captions' ``vectors``."""
        in_training = sum(n_scans * vectors[caption] for caption, n_scans in self._training.items())
        constants = sorted(self._training, key=lambda caption: vectors[caption] @ in_training)[-1:]
        answered, true = (np.stack([vectors[c] for c in part]) for part in ([*self._decoded, *constants], self._true))
        return self._measure(name, answered @ true.T, self._truths, true[self._truths])

    def _measure(self, name: str, agreements: np.ndarray, truths: np.ndarray, vectors: np.ndarray | None) -> Measure:
        """``agreements`` have a column for each true caption, and a row for each decoded one and for any constant."""
        by_shot = self._shares @ agreements[: len(self._decoded)].astype(np.float32)

        def rows(values: np.ndarray) -> np.ndarray:
            return np.stack([self._lengths * values.astype(float), self._lengths], axis=1)

        pairings = np.arange(len(truths)), *partners(len(truths))
        real, *shuffled = (rows(by_shot[outputs, self._truths]) for outputs in pairings)
        constant = rows(agreements[-1, self._truths]) if self._training else None
        if not self._has_null:
            return Measure(name, self._shots, real, shuffled, constant)
        exchanged = exchanges(self._shots, truths, vectors)
        null = [rows(by_shot[outputs, self._truths]) for outputs in exchanged]
        return Measure(
            name, self._shots, real, shuffled, constant, null=null, n_moved=(truths[exchanged] != truths).sum(1)
        )


def _numbered(values: Sequence[Any]) -> tuple[list[Any], np.ndarray]:
    """Give the distinct ``values``, and each value's index among them."""
    numbers = {value: number for number, value in enumerate(dict.fromkeys(values))}
    return list(numbers), np.array([numbers[value] for value in values])


class ClipTextMetric(Metric):
    """Compute MindShot's CLIP text score: the cosine of the decoded and the true caption.

    A model that writes no captions, but decodes their embeddings, is given the nearest training caption.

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
        if shots := captioned(pairs):
            decoded = [shot.caption or "" for shot in shots]
        else:
            shots = [shot for pair in pairs for shot in pair.shots if any(shot.references) and shot.embeddings]
            decoded = self._nearest_captions(shots, pairs[0], reference) if shots else []
        if not decoded:
            return
        true = [shot.references[0] for shot in shots]
        vector = self._vectors.of(decoded + true)
        self.model = self._vectors.embedder.source()
        values, *shuffled = (
            [vector[a] @ vector[b] for a, b in zip(decoded, pairing, strict=True)]
            for pairing in (true, *shuffles(true))
        )
        yield Measure("clip_text", shots, values, shuffled)

    def _nearest_captions(self, shots: Sequence[Shown], pair: Pair, reference: Reference) -> list[str]:
        """Give each shot the training caption that is nearest in the model's first target of text, if it has one."""
        centres, offered = pair.centres() if pair.centres else {}, reference.training_captions[:MAX_OFFERED]
        embedders = {name: registry.build("embedder", s) for name, s in reference.targets.items() if name in centres}
        if not (offered and (space := JoinedSpace.of("text", embedders, centres, {}))):
            return []
        (target,), centre = space.scales, space.centre(centres)
        embedders[target].device = self.device
        decoded = torch.stack([torch.tensor(shot.embeddings()[target]).flatten() for shot in shots]) - centre  # type: ignore[misc]
        with obtaining():
            batches = (offered[start : start + BATCH_SIZE] for start in range(0, len(offered), BATCH_SIZE))
            cosines = torch.cat([decoded @ normalize(space.embed(batch) - centre).T for batch in batches], dim=1)
        return [offered[index] for index in cosines.argmax(dim=1).tolist()]


class _CaptionVectors:
    """This embeds each caption once, as a unit vector with one more axis that belongs to the blank alone."""

    def __init__(self, spec: registry.Spec) -> None:
        self.embedder: Embedder = registry.build("embedder", spec)
        self._embed = Remembering(self.embedder)

    def of(self, captions: Sequence[str]) -> dict[str, np.ndarray]:
        """Give the vectors by caption."""
        texts = sorted({*captions} - {""}) or ["a"]
        with obtaining():
            vectors = self._embed(texts).astype(np.float64)
        units = np.pad(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), ((0, 1), (0, 1)))
        units[-1, -1] = 1
        return dict(zip([*texts, ""], units, strict=True))
