"""Count the objects that captions and pictures invent, and those that they miss."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import yaml
from PIL import Image
from pydantic import Field

from fmri_decode.evaluation.metric import Measure, Metric, Rate, obtaining
from fmri_decode.evaluation.pair import Frames, Item, Pair, Picture, Reference, captioned, pictured, shuffles
from fmri_decode.io.progress import progress
from fmri_decode.io.text import words

LEXICON = "of COCO's 80 classes, found by this package's word list; true are the labels and those in the references"


class ChairMetrics(Metric):
    """Compute CHAIR: the objects that captions invent, and those that they miss."""

    def __init__(self) -> None:
        protocols = {
            "chair_i": f"share of the captions' mentions of objects that are false ({LEXICON})",
            "chair_s": "share of captions with such a false mention",
            "chair_missed": "share of the true objects that the captions do not mention",
        }
        titles = ["Invented objects, by mention (CHAIR)", "Captions that invent an object (CHAIR)", "Objects not named"]
        super().__init__(
            {
                name: Rate(text, lower_is_better=True, title=title, needs_sentences=True)
                for (name, text), title in zip(protocols.items(), titles, strict=True)
            }
        )

    def measure(self, pairs: Sequence[Pair], reference: Reference) -> Iterator[Measure]:
        shots = captioned(pairs)
        true = [{name for text in (*shot.references, *shot.objects) for name in mentions(text)} for shot in shots]
        if not any(true):
            return
        named = [mentions(shot.caption or "") for shot in shots]

        def rows(mentioned: list[str], present: set[str]) -> list[tuple[int, int]]:
            n_false = sum(name not in present for name in mentioned)
            return [(n_false, len(mentioned)), (n_false > 0, 1), (len(present - set(mentioned)), len(present))]

        pairings = [list(map(rows, named, truths)) for truths in (true, *shuffles(true))]
        yield from _measures(self, shots, pairings)


class ObjectMetrics(Metric):
    """Count objects that a detector finds in only the reconstruction, or only the true picture.

    Each picture takes seconds on a CPU.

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
                "objects_invented": Rate(
                    f"share of detected classes that the true picture lacks, {how}",
                    True,
                    title="Objects invented in the pictures",
                ),
                "objects_missed": Rate(
                    f"share of the true picture's classes that are not detected, {how}",
                    True,
                    title="Objects missing from the pictures",
                ),
                "object_f1": Rate(f"F1 of the two sets of classes, {how}", title="F1 of the pictures' objects"),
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
        detected, true = (
            [detector.classes(case[side](), self._threshold) for case in progress(cases, "Detecting", "picture")]  # type: ignore[operator]
            for side in (1, 2)
        )

        def rows(a: set[int], b: set[int]) -> list[tuple[int, int]]:
            return [(len(a - b), len(a)), (len(b - a), len(b)), (2 * len(a & b), len(a) + len(b))]

        items = [item for item, _, _ in cases]
        pairings = [list(map(rows, detected, truths)) for truths in (true, *shuffles(true))]
        yield from _measures(self, items, pairings)


def mentions(caption: str) -> list[str]:
    """List the COCO class of each object that a caption names, repeats included."""
    tokens, classes, position = words(caption), [], 0
    while position < len(tokens):
        longest_first = (tokens[position : position + n] for n in (2, 1))
        phrase = next((candidate for candidate in longest_first if candidate in _lexicon()), None)
        classes.append(_lexicon()[phrase] if phrase else "")
        position += len(phrase) if phrase else 1
    return list(filter(None, classes))


@functools.cache
def _lexicon() -> dict[tuple[str, ...], str]:
    classes = yaml.safe_load(Path(__file__).with_name("coco_objects.yaml").read_text(encoding="utf-8"))
    lexicon = {}
    for name, synonyms in classes.items():
        for phrase in filter(None, map(words, [name, *(synonyms or "").split(",")])):
            last = phrase[-1]
            plural = last + ("es" if last.endswith(("s", "x", "ch", "sh")) else "s")
            if last.endswith("y") and last[-2] not in "aeou":
                plural = f"{last[:-1]}ies"
            lexicon[phrase] = lexicon[*phrase[:-1], plural] = name
    return lexicon


def _middle(frames: Frames) -> Picture:
    def middle_frame() -> Image.Image:
        clip = frames()
        return clip[len(clip) // 2]

    return middle_frame


def _measures(metric: Metric, items: Sequence[Item], pairings: list[list[list]]) -> Iterator[Measure]:
    """Yield a measure for each of the metric's scores, from rows indexed by pairing, item and score.

    The first pairing has each item beside its own truth, and the others are shuffled.
    """
    for index, name in enumerate(metric.definitions):
        values, *shuffled = ([rows[index] for rows in pairing] for pairing in pairings)
        yield Measure(name, items, values, shuffled)
