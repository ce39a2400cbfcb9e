"""Give decoded shots their captions, which are chosen among the known ones or written."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from fmri_decode.io.text import content_words, word_f1
from fmri_decode.models.captioning.channel import Channel
from fmri_decode.models.linear.readout import Content, ShotReadings

# Each shot takes many samples, each of which needs odds for the whole vocabulary.
SHOTS_PER_BATCH = 12
# The writer is dropped if choosing beats it on validation data by this F1 of content words, and by two standard errors.
CLEAR_LOSS = 0.05


@dataclass
class Caption:
    """This is one shot's caption. Its ``text`` is empty for a blank, and None where training had no captions.

    ``origin`` is "retrieved", "recombined", "typical" or "written". ``support`` has a value for each content word.
    """

    text: str | None
    origin: str
    support: dict[str, float]


def captions_of(content: Content, channel: Channel | None, shots: ShotReadings) -> list[Caption]:
    """Caption the shots of one readout. The writer, if there is one, has the supported ones that are of no class."""
    captions = [_chosen(content, shots, index) for index in range(len(shots.choices))]
    if not (channel and (corpus := content.corpus)):
        return captions
    supported = [index for index, caption in enumerate(captions) if caption.text and shots.is_supported[index]]
    for start in range(0, len(supported), SHOTS_PER_BATCH):
        batch = supported[start : start + SHOTS_PER_BATCH]
        decoded = shots.meanings[batch] @ corpus.axes
        weights = channel.weights(decoded, corpus.features)
        texts = content.writer.write(decoded, weights, channel, corpus) if content.writer else [None] * len(batch)
        for caption, text, posterior in zip((captions[index] for index in batch), texts, weights, strict=True):
            if text and caption.text not in corpus.classes:
                caption.text, caption.origin = text, "written"
            caption.support = corpus.word_support.of(caption.text or "", posterior)
    return captions


def gains_of_writing(
    content: Content, channel: Channel | None, shots: ShotReadings, true: Sequence[str]
) -> list[float]:
    """Say for each shot by how much F1 of content words its written caption beats the chosen one."""

    def scores(content: Content) -> torch.Tensor:
        pairs = zip((caption.text or "" for caption in captions_of(content, channel, shots)), true, strict=True)
        return torch.tensor([word_f1(*(" ".join(content_words(text)) for text in pair)) for pair in pairs])

    return (scores(content) - scores(replace(content, writer=None))).tolist()


def is_clear_loss(gains: Sequence[float]) -> bool:
    """Say whether these `gains_of_writing` show that writing does harm."""
    if len(gains) < 2:
        return False
    deviation, mean = torch.std_mean(torch.tensor(gains))
    return bool(-mean > max(CLEAR_LOSS, 2 * float(deviation) / len(gains) ** 0.5))


def _chosen(content: Content, shots: ShotReadings, index: int) -> Caption:
    """Give a shot the known caption that the readout chose for it."""
    space, choice = content.space, int(shots.choices[index])
    known_as = "retrieved" if choice < space.n_seen else "recombined"
    origin = "typical" if shots.is_typical[index] else known_as
    text, is_supported = space.caption_of(choice), shots.is_supported[index]
    # The posterior over the known captions holds only where the true one is among them.
    if not text or (is_supported and content.is_open_ended):
        return Caption(text, origin, {})
    return Caption(text, origin, space.word_support.of(text, shots.posteriors[index] if is_supported else None))
