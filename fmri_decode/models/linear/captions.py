"""Give decoded shots their captions, which are chosen among the known ones or written, and each word's support."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fmri_decode.models.captioning.channel import Channel
from fmri_decode.models.captioning.corpus import Corpus
from fmri_decode.models.linear.calibration import Calibration, retrieval_ranks
from fmri_decode.models.linear.content import Content
from fmri_decode.models.linear.examples import ShotReadings
from fmri_decode.predictions import MIN_WORD_SUPPORT

# Each shot takes many samples, each of which needs odds for the whole vocabulary.
SHOTS_PER_BATCH = 12
MAX_CALIBRATION_SHOTS = 1000
# A caption has about this many content words, so those of a shot's likeliest words matter to the calibration.
WORDS_PER_SHOT = 5
# A word's support starts at this probability, so that one is supported from a probability of 0.7 on.
DOUBT = (0.7 - MIN_WORD_SUPPORT) / (1 - MIN_WORD_SUPPORT)


@dataclass
class Caption:
    """This is one shot's caption. Its ``text`` is empty for a blank, and None where training had no captions.

    ``origin`` is "retrieved", "recombined", "typical" or "written". ``support`` has a value for each content word.
    """

    text: str | None
    origin: str
    support: dict[str, float]


@dataclass
class Captioner:
    """This captions the shots of one readout. On recurring content it needs no fitting.

    Attributes:
        by_topic: Whether the nearest caption is found by its broad topic.
        handicaps: (n_texts,), taken off the captions' similarities. Checkpoints of formats 2 to 4 have them.
        channel: Weighs the stimuli of the corpus.
        calibration: Takes a word's probability under those weights to how often such a word was right.
        doubt: The probability up to which a word has no support.
        writes: Whether the signal is strong enough for the content's writer, if that has one.
    """

    by_topic: bool = False
    handicaps: Tensor | None = None
    channel: Channel | None = None
    calibration: Calibration | None = None
    doubt: float = DOUBT
    writes: bool = False

    @classmethod
    def fit(cls, content: Content, true: Tensor, decoded: Tensor, folds: Tensor, writes: bool) -> "Captioner":
        """Fit it on shots' (n, n_meanings) ``true`` and held-out ``decoded`` meanings, in these ``folds``."""
        if not (content.index and content.corpus and len(folds.unique()) > 1):
            return cls()
        plain, topical = (retrieval_ranks(decoded, true, folds, gains) for gains in (1, content.index.topic_gains))
        true, decoded = true @ content.corpus.axes, decoded @ content.corpus.axes
        channel, without_fold = Channel.fit(true, decoded, folds)
        calibration = _calibrate_words(content.corpus, without_fold, true, decoded, folds)
        return cls(bool(topical.nanmean() > plain.nanmean()), None, channel, calibration, writes=writes)

    def nearest(self, content: Content, meanings: Tensor) -> Tensor:
        """Give the (n,) indices of the training captions that are nearest to decoded (n, n_meanings) ``meanings``."""
        assert content.index is not None
        similarities = content.index.similarities(meanings, self.by_topic)
        return (similarities if self.handicaps is None else similarities - self.handicaps).argmax(dim=1)

    def __call__(self, content: Content, shots: ShotReadings) -> list[Caption]:
        """Caption the ``shots``. A writer has the supported ones that are of no class."""
        captions = [self._chosen(content, shots, index) for index in range(len(shots.choices))]
        if not ((channel := self.channel) and (corpus := content.corpus)):
            return captions
        supported = [index for index, caption in enumerate(captions) if caption.text and shots.is_supported[index]]
        writer = content.writer if self.writes else None
        for start in range(0, len(supported), SHOTS_PER_BATCH):
            batch = supported[start : start + SHOTS_PER_BATCH]
            decoded = content.features.joined(shots.features[batch], "text") @ corpus.axes
            weights = channel.weights(decoded, corpus.features)
            texts = writer.write(decoded, weights, channel, corpus) if writer else [None] * len(batch)
            for caption, text, posterior in zip((captions[index] for index in batch), texts, weights, strict=True):
                if text and caption.text not in corpus.classes:
                    caption.text, caption.origin = text, "written"
                caption.support = corpus.word_support.of(caption.text or "", posterior, self.doubt, self.calibration)
        return captions

    def _chosen(self, content: Content, shots: ShotReadings, index: int) -> Caption:
        """Give a shot the known caption that the readout chose for it."""
        space, choice = content.space, int(shots.choices[index])
        known_as = "retrieved" if choice < space.n_seen else "recombined"
        origin = "typical" if shots.is_typical[index] else known_as
        text, is_supported = space.caption_of(choice), shots.is_supported[index]
        # The posterior over the known captions holds only where the true one is among them.
        if not text or (is_supported and content.is_open_ended):
            return Caption(text, origin, {})
        posterior = shots.posteriors[index] if is_supported else None
        return Caption(text, origin, space.word_support.of(text, posterior, self.doubt))


def _calibrate_words(
    corpus: Corpus, channels: dict[int, Channel], true: Tensor, decoded: Tensor, folds: Tensor
) -> Calibration | None:
    """Find how often held-out shots' likeliest words were in their captions. ``channels`` have not seen their fold.

    A shot's own stimulus is hidden from it, with the rest of its fold.
    """
    step = math.ceil(len(true) / MAX_CALIBRATION_SHOTS)
    distances, stimuli = torch.cdist(true, corpus.features).min(dim=1)
    is_known = distances < 1e-2
    outcomes = []
    for fold, channel in channels.items():
        in_fold = is_known & (folds == fold)
        shots = in_fold.nonzero()[::step, 0]
        scores = channel.log_likelihoods(decoded[shots], corpus.features) / channel.temperature
        scores[:, stimuli[in_fold]] = -1e30
        outcomes.append(corpus.word_support.outcomes(scores.softmax(dim=1), stimuli[shots], WORDS_PER_SHOT))
    probabilities, is_right = torch.cat(outcomes).T
    return Calibration.fit(probabilities, is_right) if len(probabilities) else None
