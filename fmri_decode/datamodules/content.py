"""Learn what a store's training split shows, before any scans are read."""

import itertools
import logging
from functools import partial
from pathlib import Path

import torch

from fmri_decode.datamodules.examples import (
    Describer,
    is_open_ended,
    meanings_of_texts,
    recurring_captions,
    training_captions,
    training_stimuli,
)
from fmri_decode.datamodules.further_text import read_further_text
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.errors import UserError
from fmri_decode.io.progress import progress
from fmri_decode.models.captioning.corpus import Corpus
from fmri_decode.models.captioning.writer import CaptionWriter, why_not_writable
from fmri_decode.models.linear.readout import Content
from fmri_decode.models.linear.semi_markov import Durations
from fmri_decode.models.linear.stimulus_space import StimulusSpace

log = logging.getLogger(__name__)


def fit_content(
    data: StoreDataModule, describe: Describer, dimensions: int, recombine: bool, write: bool, further_text: str | None
) -> Content:
    """Fit the stimulus space, the shots' durations and the caption writer. The options are those of `EvidenceTask`."""
    shown, counts = training_stimuli(data, describe)
    n_captions = len({caption for caption in shown.captions if caption is not None})
    if n_captions < 2 and (not describe.names or len(counts) < 2):
        raise UserError(f"{data.store.path} shows one thing throughout training. There must be two to tell apart.")
    captions, open_ended = training_captions(data), is_open_ended(data)
    texts = read_further_text(Path(further_text).expanduser(), data.store) if further_text else []
    obstacle = _obstacle(write, open_ended, bool(describe.width), [*itertools.chain(*captions), *texts])
    if obstacle and further_text:
        raise UserError(f"{further_text} would not be used, as {obstacle}. Leave out `further_text`.")

    space = StimulusSpace.fit(shown, counts, dimensions, recombine and bool(obstacle))
    content = Content(space, _durations(data), open_ended)
    if open_ended and space.index and len(space.index.axes):
        meanings = shown.meanings[torch.tensor(list(map(bool, captions)))]
        if texts:
            meanings = torch.cat([meanings, meanings_of_texts(data, describe, texts)])
        by_stimulus = [*filter(None, captions), *([text] for text in texts)]
        axes, classes = space.index.axes.T, recurring_captions(data)
        content.corpus = Corpus.of(by_stimulus, meanings - space.index.centre, axes, classes)
    if obstacle and any(captions):
        log.info("Captions will be chosen and not written, as %s.", obstacle)
    if content.corpus and not obstacle:
        shown_progress = partial(progress, what="Training the caption writer", unit="step")
        content.writer = CaptionWriter.fit(content.corpus, data.seed, shown_progress)
    return content


def _obstacle(write: bool, open_ended: bool, has_meanings: bool, captions: list[str]) -> str | None:
    """Say why there is to be no writer, or give None if there is to be one."""
    if not write:
        return "`write` is false"
    if not has_meanings:
        return "no target embeds captions"
    return why_not_writable(captions) if open_ended else "the captions recur"


def _durations(data: StoreDataModule) -> Durations | None:
    """Fit the prior on the lengths of the training shots, or give None for trials."""
    if data.kind != "runs":
        return None
    runs = [sample.shots for sample in data.labelled("train")]
    return Durations.fit([[(n_scans, data.store.caption(shown) == "") for n_scans, shown in run] for run in runs])
