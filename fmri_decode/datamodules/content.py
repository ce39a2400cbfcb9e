"""Learn what a store's training data shows, before any scans are read."""

import itertools
import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from torch.nn.functional import normalize

from fmri_decode.datamodules.examples import (
    Describer,
    described,
    features_of_texts,
    recurring_captions,
    training_counts,
)
from fmri_decode.datamodules.further_text import read_further_text
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.errors import UserError
from fmri_decode.io.progress import progress
from fmri_decode.models.captioning.writer import CaptionWriter, why_not_writable
from fmri_decode.models.linear.content import Content, TrainingText
from fmri_decode.models.linear.feature_spaces import FeatureSpaces
from fmri_decode.models.linear.semi_markov import Durations
from fmri_decode.models.linear.stimulus_space import StimulusSpace
from fmri_decode.store import BLANK, Split

log = logging.getLogger(__name__)

# Fewer captions or pictures are too few for cross-validation to weigh feature spaces by.
MIN_STIMULI_FOR_SPACES = 30
MIN_SIDE_FOR_NETWORKS = 32


def varied_modalities(data: StoreDataModule) -> set[str]:
    """Say whether training has enough "text" and "image" for further pretrained models to be of use.

    The phantom has neither, since its voxels follow nothing but the words and the pixels.
    """
    store, size = data.store, data.provenance.picture_size
    counts = {
        "text": len(set(filter(None, map(store.caption, store.shown("train", data.kind))))),
        "image": len(store.pictures_in("train", data.kind)) if size and min(size) >= MIN_SIDE_FOR_NETWORKS else 0,
    }
    return {modality for modality, n in counts.items() if n >= MIN_STIMULI_FOR_SPACES and not store.simulated}


def fit_content(
    data: StoreDataModule, describe: Describer, dimensions: int, recombine: bool, write: bool, further_text: str | None
) -> tuple[Content, TrainingText | None]:
    """Describe the stimuli and the shots' durations. The options are those of `EvidenceTask`."""
    stimuli, n_showings = zip(*training_counts(data, describe.splits).items(), strict=True)
    shown, counts = described(data, stimuli, describe), torch.tensor(n_showings)
    n_captions = len({caption for caption in shown.captions if caption is not None})
    if n_captions < 2 and (not describe.names or len(counts) < 2):
        raise UserError(f"{data.store.path} shows one thing throughout training. There must be two to tell apart.")
    captions = [[] if stimulus == BLANK else list(data.store.stimuli[stimulus].captions) for stimulus in stimuli]
    open_ended = not data.provenance.has_classes
    modalities = {name: data.training_targets(name).modality for name in describe.spaces}
    texts = read_further_text(Path(further_text).expanduser(), data.store) if further_text else []
    obstacle = _obstacle(write, open_ended, "text" in modalities.values(), [*itertools.chain(*captions), *texts])
    if obstacle and further_text:
        raise UserError(f"{further_text} would not be used, as {obstacle}. Leave out `further_text`.")
    if obstacle and any(captions):
        log.info("Captions will be chosen and not written, as %s.", obstacle)

    space = StimulusSpace.fit(shown, counts, dimensions, recombine and not open_ended)
    spaces = FeatureSpaces.fit({name: shown.embeddings[name] for name in modalities}, modalities, counts, space.bases)
    content = Content(space, spaces, _durations(data, describe.splits), open_ended)
    if not (open_ended and spaces.of("text")):
        return content, None

    captioned = [row for row, own in enumerate(captions) if own]
    features = spaces.encode(shown.embeddings, len(stimuli))[captioned]
    first_row = {captions[row][0]: number for number, row in reversed(list(enumerate(captioned)))}
    offered = [first_row[text] for text in space.texts[: space.n_seen]]
    name, first_space = next(iter(spaces.of("text").items()))
    train_writer = partial(
        CaptionWriter.fit, seed=data.seed, progress=partial(progress, what="Training the caption writer", unit="step")
    )
    return content, TrainingText(
        captions=[*(captions[row] for row in captioned), *([text] for text in texts)],
        features=torch.cat([features, features_of_texts(data, describe, spaces, texts)]) if texts else features,
        offered=offered,
        typical=int((normalize(shown.embeddings[name][captioned][offered]) @ first_space.basis.mean).argmax()),
        classes=recurring_captions(data),
        train_writer=None if obstacle else train_writer,
    )


def _obstacle(write: bool, open_ended: bool, has_meanings: bool, captions: list[str]) -> str | None:
    """Say why there is to be no writer, or give None if there may be one."""
    if not write:
        return "`write` is false"
    if not has_meanings:
        return "no target embeds captions"
    return why_not_writable(captions) if open_ended else "the captions recur"


def _durations(data: StoreDataModule, splits: Sequence[Split]) -> Durations | None:
    """Fit the prior on the lengths of the shots, or give None for trials."""
    if data.kind != "runs":
        return None
    runs = [sample.shots for split in splits for sample in data.as_training(split)]
    return Durations.fit([[(n_scans, data.store.caption(shown) == "") for n_scans, shown in run] for run in runs])
