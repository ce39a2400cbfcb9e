"""Compute the scores of the COCO caption benchmark."""

import importlib
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fmri_decode.errors import first_line
from fmri_decode.evaluation import coco_captions as coco
from fmri_decode.evaluation.metric import Definition, Measure, Metric, NotComputed
from fmri_decode.evaluation.pair import Pair, Reference, Shown, captioned, shuffles

_Definition = partial(Definition, baseline="always the commonest training caption", needs_sentences=True)
References = Sequence[Sequence[coco.Tokens]]


class _CocoMetric(Metric):
    shuffle_budget = 0  # each shuffle starts Java again

    def rows(self, captions: Sequence[coco.Tokens], references: References) -> dict[str, Any]:
        """Give the rows of each score for these tokenised captions, by the score's name."""
        raise NotImplementedError

    def measure(self, pairs: Sequence[Pair], reference: Reference) -> Iterator[Measure]:
        if not (shots := [shot for shot in captioned(pairs) if _references(shot)]):
            return
        captions = [coco.tokenise(shot.caption or "") for shot in shots]
        references = list(map(_references, shots))
        floors = [self.rows(captions, others) for others in shuffles(references, self.shuffle_budget)]
        commonest = [coco.tokenise(caption) for caption in reference.training_captions[:1]]
        constant = self.rows(commonest * len(shots), references) if commonest else {}
        for name, rows in self.rows(captions, references).items():
            yield Measure(name, shots, rows, [floor[name] for floor in floors], constant.get(name))


class NgramMetrics(_CocoMetric):
    """Compute BLEU-1 to 4, ROUGE-L and CIDEr-D, with no Java."""

    shuffle_budget = 2000

    def __init__(self) -> None:
        bleu = "COCO's corpus BLEU-{}, with the brevity penalty of the closest reference, times 100"
        super().__init__(
            {
                f"bleu{n}": _Definition(bleu.format(n), formula=f"bleu{n}", title=f"BLEU-{n}")
                for n in range(1, coco.MAX_N + 1)
            }
            | {
                "rouge_l": _Definition("COCO's ROUGE-L with beta 1.2, mean over captions, times 100", title="ROUGE-L"),
                "cider": _Definition(
                    "COCO's CIDEr-D, with word rarity from the subject's references, times 100", title="CIDEr"
                ),
            }
        )

    def rows(self, captions: Sequence[coco.Tokens], references: References) -> dict[str, Any]:
        counts = list(map(coco.bleu_counts, captions, references))
        return {f"bleu{n}": counts for n in range(1, coco.MAX_N + 1)} | {
            "rouge_l": 100 * np.array(list(map(coco.rouge_l, captions, references))),
            "cider": 100 * np.array(coco.cider(captions, references)),
        }


class MeteorMetric(_CocoMetric):
    """Compute METEOR 1.5. It needs Java, and `pip install pycocoevalcap`."""

    def __init__(self) -> None:
        protocol = "COCO's corpus METEOR 1.5, times 100; its interval is that of the captions' mean, moved onto it"
        super().__init__({"meteor": _Definition(protocol, title="METEOR")})

    def rows(self, captions: Sequence[coco.Tokens], references: References) -> dict[str, Any]:
        corpus, by_caption = _run_java(_java_module("meteor").Meteor, captions, references)
        return {"meteor": 100 * (np.array(by_caption) - np.mean(by_caption) + corpus)}


class SpiceMetric(_CocoMetric):
    """Compute SPICE. It needs Java 8 to 13, Stanford CoreNLP, and `pip install pycocoevalcap`."""

    def __init__(self) -> None:
        super().__init__({"spice": _Definition("COCO's SPICE, mean over captions, times 100", title="SPICE")})

    def rows(self, captions: Sequence[coco.Tokens], references: References) -> dict[str, Any]:
        module = _java_module("spice")
        if not (Path(module.__file__).parent / "lib" / "stanford-corenlp-3.6.0.jar").exists():
            raise NotComputed("CoreNLP is missing. Run `python -m pycocoevalcap.spice.get_stanford_models`.")
        return {"spice": [100 * scores["All"]["f"] for scores in _run_java(module.Spice, captions, references)[1]]}


def _references(shot: Shown) -> list[coco.Tokens]:
    return list(filter(None, map(coco.tokenise, shot.references)))


def _java_module(name: str) -> Any:
    if not shutil.which("java"):
        raise NotComputed(
            "there is no `java` on the PATH. Install Java 11, as with `conda install -c conda-forge openjdk=11`."
        )
    try:
        return importlib.import_module(f"pycocoevalcap.{name}.{name}")
    except ImportError as error:
        raise NotComputed("pycocoevalcap is missing. Run `pip install pycocoevalcap`.") from error


def _run_java(scorer_class: Any, captions: Sequence[coco.Tokens], references: References) -> Any:
    # Tokens hold no line break or bar, so no caption can pass for a command in the scorer's protocol.
    true = {index: [" ".join(tokens) for tokens in its_references] for index, its_references in enumerate(references)}
    scorer = scorer_class()
    try:
        return scorer.compute_score(true, {index: [" ".join(tokens)] for index, tokens in enumerate(captions)})
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        if hasattr(scorer, "lock"):  # left held, it would hang the scorer's own clean-up
            scorer.lock.release()
        raise NotComputed(f"Java failed ({first_line(error)}). Check its version and its memory.") from error
