"""Objects invented and objects missed, in captions and in pictures."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import yaml
from pydantic import Field

from fmri_decode.evaluation.metric import Measure, Metric, Rate, obtaining
from fmri_decode.evaluation.pair import Frames, Item, Pair, Picture, Reference, captioned, pictured, shuffles
from fmri_decode.io.progress import progress
from fmri_decode.io.text import words

LEXICON = "of COCO's 80 classes, found by this package's word list; true are the labels and those in the references"


class ChairMetrics(Metric):
    """CHAIR: objects that captions invent, and those that they miss."""

    def __init__(self) -> None:
        protocols = {
            "chair_i": f"share of the captions' mentions of objects that are false ({LEXICON})",
            "chair_s": "share of captions with such a false mention",
            "chair_missed": "share of the true objects that the captions do not mention",
        }
        super().__init__({name: Rate(text, lower_is_better=True) for name, text in protocols.items()})

    def measure(self, pairs: Sequence[Pair], reference: Reference) -> Iterator[Measure]:
        shots = captioned(pairs)
        true = [{name for text in (*shot.references, *shot.objects) for name in mentions(text)} for shot in shots]
        if not any(true):
            return
        named = [mentions(shot.caption or "") for shot in shots]

        def rows(said: list[str], there: set[str]) -> list[tuple[int, int]]:
            n_false = sum(name not in there for name in said)
            return [(n_false, len(said)), (n_false > 0, 1), (len(there - set(said)), len(there))]

        yield from _measures(self, shots, [list(map(rows, named, own)) for own in (true, *shuffles(true))])


class ObjectMetrics(Metric):
    """Objects that a detector finds in only the reconstruction, or in only the true picture. Seconds each on a CPU.

    Args:
        model: A transformers object detector, by hub name or folder.
        revision: Its hub commit.
        threshold: The confidence from which an object counts.
    """

    reads_media = True

    def __init__(
        self,
        *,
        model: str = "facebook/detr-resnet-50",
        revision: str | None = None,
        threshold: Annotated[float, Field(gt=0, lt=1)] = 0.7,
    ) -> None:
        how = f"at a confidence above {threshold}, pooled over pictures; of a clip, in its middle frame"
        super().__init__(
            {
                "objects_invented": Rate(f"share of detected classes that the true picture lacks, {how}", True),
                "objects_missed": Rate(f"share of the true picture's classes that are not detected, {how}", True),
                "object_f1": Rate(f"F1 of the two sets of classes, {how}"),
            }
        )
        self._source, self._threshold = (model, revision), threshold

    def measure(self, pairs: Sequence[Pair], reference: Reference) -> Iterator[Measure]:
        from fmri_decode.pretrained.judges import Detector

        cases: list[tuple[Item, Picture, Picture]] = [*pictured(pairs)]
        cases += [(clip, _middle(clip.frames), _middle(clip.true_frames)) for pair in pairs for clip in pair.clips]
        if not cases:
            return
        with obtaining():
            detector = Detector(*self._source, self.device)
        self.model = detector.source
        found, true = (
            [detector.classes(case[side](), self._threshold) for case in progress(cases, "Detecting", "picture")]  # type: ignore[operator]
            for side in (1, 2)
        )

        def rows(a: set[int], b: set[int]) -> list[tuple[int, int]]:
            return [(len(a - b), len(a)), (len(b - a), len(b)), (2 * len(a & b), len(a) + len(b))]

        items = [item for item, _, _ in cases]
        yield from _measures(self, items, [list(map(rows, found, own)) for own in (true, *shuffles(true))])


def mentions(caption: str) -> list[str]:
    """The COCO class of each object that a caption names, repeats included."""
    tokens, found, at = words(caption), [], 0
    while at < len(tokens):
        phrase = next((tokens[at : at + n] for n in (2, 1) if tokens[at : at + n] in _lexicon()), None)
        found.append(_lexicon()[phrase] if phrase else "")
        at += len(phrase or "x")
    return list(filter(None, found))


@functools.cache
def _lexicon() -> dict[tuple[str, ...], str]:
    classes = yaml.safe_load(Path(__file__).with_name("coco_objects.yaml").read_text(encoding="utf-8"))
    lexicon = {}
    for name, others in classes.items():
        for phrase in filter(None, map(words, [name, *(others or "").split(",")])):
            last = phrase[-1]
            plural = last + ("es" if last.endswith(("s", "x", "ch", "sh")) else "s")
            if last.endswith("y") and last[-2] not in "aeou":
                plural = f"{last[:-1]}ies"
            lexicon[phrase] = lexicon[*phrase[:-1], plural] = name
    return lexicon


def _middle(frames: Frames) -> Picture:
    return lambda: (own := frames())[len(own) // 2]


def _measures(metric: Metric, items: Sequence[Item], pairings: list[list[list]]) -> Iterator[Measure]:
    """From each item's rows of all the metric's scores: first beside its own truth, and then beside others'."""
    for index, name in enumerate(metric.definitions):
        own, *floor = ([rows[index] for rows in pairing] for pairing in pairings)
        yield Measure(name, items, own, floor)
