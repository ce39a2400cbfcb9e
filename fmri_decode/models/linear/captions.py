"""From decoded shots to their captions: chosen among the known ones, or written."""

from dataclasses import dataclass

from fmri_decode.models.captioning.channel import Channel
from fmri_decode.models.linear.readout import Content, Shots

# Each shot is written about as many samples, each of which needs odds for the whole vocabulary.
SHOTS_PER_BATCH = 12


@dataclass
class Caption:
    """``text`` is empty for a blank, and None where training had no captions. ``support`` is by content word."""

    text: str | None
    origin: str
    support: dict[str, float]


def captions_of(content: Content, channel: Channel | None, shots: Shots) -> list[Caption]:
    """Caption the shots of one readout. The writer, if there is one, has all that are supported and not blank."""
    captions = [_chosen(content, shots, index) for index in range(len(shots.choices))]
    if not (channel and (writer := content.writer)):
        return captions
    is_written = shots.is_supported & ~content.space.choices.is_blank[shots.choices]
    written = is_written.nonzero()[:, 0]
    for start in range(0, len(written), SHOTS_PER_BATCH):
        batch = written[start : start + SHOTS_PER_BATCH]
        for index, result in zip(batch.tolist(), writer.write(shots.meanings[batch], channel), strict=True):
            if result:
                text, support = result
                captions[index] = Caption(text, "written", support)
    return captions


def _chosen(content: Content, shots: Shots, index: int) -> Caption:
    space, choice = content.space, int(shots.choices[index])
    origin = "typical" if shots.is_typical[index] else "retrieved" if choice < space.n_seen else "recombined"
    text, posterior = space.caption_of(choice), shots.posteriors[index] if shots.is_supported[index] else None
    return Caption(text, origin, space.word_support.of(text, posterior) if text else {})
