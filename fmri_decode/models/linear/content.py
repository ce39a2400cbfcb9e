"""Hold what was shown in training, which all subjects share."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from fmri_decode.models.captioning.corpus import Corpus
from fmri_decode.models.captioning.writer import CaptionWriter
from fmri_decode.models.linear.caption_index import CaptionIndex
from fmri_decode.models.linear.codes import principal_axes
from fmri_decode.models.linear.feature_spaces import MAX_AXES, FeatureSpaces
from fmri_decode.models.linear.semi_markov import Durations
from fmri_decode.models.linear.stimulus_space import StimulusSpace


@dataclass
class TrainingText:
    """This is the text of open-ended content, before the fit has weighed the feature spaces.

    Attributes:
        captions: All those of each stimulus. A line of further text counts as a stimulus.
        features: (n_stimuli, n_features), in the `FeatureSpaces`.
        offered: For each of `StimulusSpace.texts`, the row of a stimulus that has it.
        typical: The index of the text that is most like all the others.
        classes: The captions that recur among the others.
        train_writer: Trains a writer, or is None if there is to be none.
    """

    captions: list[list[str]]
    features: Tensor
    offered: list[int]
    typical: int
    classes: list[str]
    train_writer: Callable[[Corpus], CaptionWriter] | None


@dataclass
class Content:
    """This is what was shown.

    Attributes:
        space: The stimuli's codes, and the captions on offer.
        features: The spaces in which stimuli are identified.
        durations: The prior on the lengths of shots. It is None for trials.
        is_open_ended: Whether the captions mostly do not recur, as in a film. Only then are there the next three.
        index: Finds the nearest training caption.
        corpus: Weighs the words of a caption.
        writer: Writes new captions.
        retrieves: Whether the nearest training picture told held-out stimuli apart better than a drawn one.
    """

    space: StimulusSpace
    features: FeatureSpaces
    durations: Durations | None
    is_open_ended: bool
    index: CaptionIndex | None = None
    corpus: Corpus | None = None
    writer: CaptionWriter | None = None
    retrieves: bool = False

    @property
    def drawn(self) -> list[str]:
        """Name the targets that are drawn: those of pictures that are in the code, and are feature spaces too."""
        return [name for name in self.features.of("image") if name in self.space.bases]

    def place_captions(self, text: TrainingText) -> None:
        """Set the ``index`` and the ``corpus``, once the feature spaces have their shares."""
        meanings = self.features.joined(text.features, "text")
        if meanings.any():
            self.index = CaptionIndex.fit(meanings[text.offered], text.typical)
            self.corpus = Corpus.of(text.captions, meanings, principal_axes(meanings, MAX_AXES)[0].T, text.classes)

    def identifying(self, embeddings: Tensor) -> Tensor:
        """Take (n, ...) `Signals.embeddings` to the space that the confidence is of: text, or else pictures."""
        joined = (self.features.joined(embeddings, modality) for modality in ("text", "image"))
        return next((vectors for vectors in joined if vectors.shape[1]), embeddings)
