"""Measure N-way top-K accuracy of generated video, under a classifier of frames or of clips."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from PIL import Image
from pydantic import Field, PositiveInt

from fmri_decode.errors import UserError
from fmri_decode.evaluation.identification import class_rivals, n_way
from fmri_decode.evaluation.metric import Measure, Metric, Rate, obtaining
from fmri_decode.evaluation.pair import MAX_CLIP_FRAMES, Pair, Reference, evenly, partners
from fmri_decode.io.progress import progress
from fmri_decode.pretrained.judges import ClipClassifier, FrameClassifier

Ways = Annotated[tuple[Annotated[int, Field(ge=2)], ...], Field(min_length=1)]


class _NWayMetrics(Metric):
    reads_media = True

    prefix: ClassVar[str]
    over: ClassVar[str]

    def __init__(self, model: str, revision: str | None, ways: Sequence[int], top_k: int) -> None:
        if top_k >= min(ways):
            raise UserError(f"top_k {top_k} always succeeds among {min(ways)}. Give larger `ways`.")
        forms, definitions = {}, {}
        top = f"_top{top_k}" if top_k > 1 else ""
        for n_true, suffix in ((3, ""), (1, "_strict")):
            strict = ", strict" if n_true == 1 else ""
            for n in ways:
                name = f"{self.prefix}_{n}way{top}{suffix}"
                which = (
                    "any of the truth's three best classes, as in MindVideo,"
                    if n_true > 1
                    else "the truth's best class"
                )
                chance = 1 - np.prod([(n - top_k + i) / (n + i) for i in range(n_true)])
                forms[name] = n, n_true, chance
                definitions[name] = Rate(
                    f"exact probability that {which} ranks in the top {top_k} against {n - 1} other classes, "
                    f"{self.over}; chance {chance:.3f}",
                    baseline="chance",
                    title=f"{n}-way top-{top_k} accuracy by {self.prefix}{strict}",
                )
        super().__init__(definitions)
        self._source, self._forms, self._top_k = (model, revision), forms, top_k

    def classifier(self) -> Any:
        """Load the classifier, which gives (n, n_classes) logits for a clip's frames."""
        raise NotImplementedError

    def measure(self, pairs: Sequence[Pair], reference: Reference) -> Iterator[Measure]:
        if not (clips := [clip for pair in pairs for clip in pair.clips]):
            return
        with obtaining():
            classify = self.classifier()
        self.model = classify.source
        true, decoded = [], []
        for clip in progress(clips, "Classifying", "clip"):
            # As in the papers, the truth takes the generated video's size, and the classifier then crops or resizes.
            frames = clip.frames()
            true_frames = [frame.resize(frames[0].size, Image.Resampling.BILINEAR) for frame in clip.true_frames()]
            true.append(classify(true_frames).topk(3).indices)
            decoded.append(classify(frames))
        others = partners(len(clips))
        rows = np.zeros((len(self._forms), 1 + len(others), len(clips)))
        for index, logits in enumerate(decoded):
            paired_truths = (true[partner] for partner in (index, *others[:, index]))
            truths = [classes[evenly(len(classes), len(logits))] for classes in paired_truths]
            rivals: dict[int, torch.Tensor] = {}  # by the number of true classes, since they do not depend on N
            for form, (n, n_true, _) in enumerate(self._forms.values()):
                if n - 1 > (n_others := logits.shape[1] - n_true):
                    raise UserError(f"{self._source[0]} has too few classes for {n} ways. Give smaller `ways`.")
                if n_true not in rivals:
                    rivals[n_true] = torch.stack([class_rivals(logits, classes[:, :n_true]) for classes in truths])
                rows[form, :, index] = n_way(rivals[n_true], n_others, n, self._top_k).mean(dim=1)
        for (name, (_, _, chance)), (values, *shuffled) in zip(self._forms.items(), rows, strict=True):
            yield Measure(name, clips, values, shuffled, [chance] * len(clips))


class FrameNWayMetrics(_NWayMetrics):
    """Score N-way top-K of each frame under an ImageNet classifier, in the field's top-3 form and the strict one.

    Args:
        model: A transformers image classifier, by hub name or folder.
        revision: Its hub commit.
        ways: Each N, the number of classes that the true one is ranked among.
        top_k: K, the number of best places that count as right.
    """

    prefix = "frame"
    over = f"mean over a clip's frames ({MAX_CLIP_FRAMES} at most) and then over clips"

    def __init__(
        self,
        *,
        model: str = "google/vit-base-patch16-224",
        revision: str | None = None,
        ways: Ways = (2, 50),
        top_k: PositiveInt = 1,
    ) -> None:
        super().__init__(model, revision, ways, top_k)

    def classifier(self) -> FrameClassifier:
        return FrameClassifier(*self._source, self.device)


class VideoNWayMetrics(_NWayMetrics):
    """Score N-way top-K of each clip under a VideoMAE trained on Kinetics.

    Args:
        model: A transformers VideoMAE classifier, by hub name or folder.
        revision: Its hub commit.
        ways: Each N, the number of classes that the true one is ranked among.
        top_k: K, the number of best places that count as right.
    """

    prefix = "video"
    over = f"mean over clips, each at its own length ({MAX_CLIP_FRAMES} frames at most)"

    def __init__(
        self,
        *,
        model: str = "MCG-NJU/videomae-base-finetuned-kinetics",
        revision: str | None = None,
        ways: Ways = (2, 50),
        top_k: PositiveInt = 1,
    ) -> None:
        super().__init__(model, revision, ways, top_k)

    def classifier(self) -> ClipClassifier:
        return ClipClassifier(*self._source, self.device, MAX_CLIP_FRAMES)
