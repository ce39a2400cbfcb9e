"""Put a store's data in the form that the closed-form decoder fits."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from fmri_decode.batch import Target
from fmri_decode.datamodules.samples import Sample, stimulus_key
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.models.linear.content import Content
from fmri_decode.models.linear.examples import Examples
from fmri_decode.models.linear.feature_spaces import FeatureSpaces
from fmri_decode.models.linear.stimulus_space import StimulusSet
from fmri_decode.store import Split, content_key
from fmri_decode.store.content import shown_captions

MAX_STIMULI = 10_000
MIN_SHOTS_OF_CLASS = 3
TEXTS_PER_BATCH = 256


@dataclass(frozen=True)
class Describer:
    """This turns captions and their targets into a `StimulusSet`.

    ``names`` are the targets to decode, and ``spaces`` those to identify by. ``meaning`` is the one whose embedding of
    a caption goes into the code, and is ``width`` wide. ``splits`` are those that are fitted.
    """

    names: Sequence[str]
    spaces: Sequence[str]
    meaning: str | None
    width: int
    splits: Sequence[Split]

    def __call__(self, captions: Sequence[str | None], targets: Mapping[str, Target]) -> StimulusSet:
        values = {name: target.values.flatten(1) for name, target in targets.items()}
        decoded = {name: _or_nan(values[name], targets[name].ids >= 0) for name in self.names if name in targets}
        meanings = torch.zeros(len(captions), self.width)
        if self.meaning and self.meaning in targets:
            meanings = values[self.meaning] = values[self.meaning].view(len(captions), -1, self.width).mean(dim=1)
        is_shown = torch.tensor([caption != "" for caption in captions])
        embeddings = {
            name: _or_nan(values[name], is_shown & (targets[name].ids >= 0)) for name in self.spaces if name in targets
        }
        return StimulusSet(captions, meanings, decoded, embeddings)


def _or_nan(values: Tensor, is_known: Tensor) -> Tensor:
    return values.where(is_known[:, None], torch.nan)


def training_counts(data: StoreDataModule, splits: Sequence[Split]) -> dict[int, int]:
    """Count each stimulus's showings. Of very many stimuli, keep the commonest and then some at random."""
    counts = Counter(stimulus for split in splits for sample in data.as_training(split) for _, stimulus in sample.shots)
    stimuli = torch.tensor(sorted(counts))[torch.randperm(len(counts), generator=torch.Generator().manual_seed(0))]
    kept = sorted(sorted(stimuli.tolist(), key=counts.__getitem__)[-MAX_STIMULI:])
    return {stimulus: counts[stimulus] for stimulus in kept}


def described(data: StoreDataModule, stimuli: Sequence[int], describe: Describer) -> StimulusSet:
    """Describe some ``stimuli`` of the fitted splits, each by the table of the first split that has it."""
    targets = {}
    for name in {*describe.names, *describe.spaces}:
        first, *others = (tables[name] for tables in map(data.targets_of, describe.splits) if name in tables)
        target = targets[name] = first.complete(first.gather(stimuli))
        for table in others:
            lacking = (target.ids < 0).nonzero()[:, 0]
            if len(lacking):
                found = table.complete(table.gather([stimuli[row] for row in lacking.tolist()]))
                target.values[lacking], target.ids[lacking] = found.values, found.ids
    return describe(list(map(data.store.caption, stimuli)), targets)


def features_of_texts(
    data: StoreDataModule, describe: Describer, spaces: FeatureSpaces, texts: Sequence[str]
) -> Tensor:
    """Give the (len(texts), n_features) features of texts that are not in the store."""
    tables, features = {name: data.embed_texts(name, texts) for name in spaces.of("text")}, []
    for numbers in map(Tensor.tolist, torch.arange(len(texts)).split(TEXTS_PER_BATCH)):
        targets = {name: table.complete(table.gather(numbers)) for name, table in tables.items()}
        features.append(
            spaces.encode(describe([texts[number] for number in numbers], targets).embeddings, len(numbers))
        )
    return torch.cat(features)


def recurring_captions(data: StoreDataModule) -> list[str]:
    """List the captions that some subject saw in at least `MIN_SHOTS_OF_CLASS` training shots, repeats aside."""
    counts = Counter(shown_captions(data.store, "train", data.kind))
    return sorted({text for (_, text), n in counts.items() if isinstance(text, str) and n >= MIN_SHOTS_OF_CLASS})


class _Showing(NamedTuple):
    sample: Sample
    lengths: Tensor
    codes: Tensor
    features: Tensor
    captions: list[str | None]
    repeats: int


def examples_of(data: StoreDataModule, subject: str, content: Content, describe: Describer) -> Examples:
    """Read a subject's labelled scans of the fitted splits, of which there must be some.

    A trial's repeats become one shot. A run's or clip's repeats follow each other, so that they share a fold.
    """
    by_split = {split: data.as_training(split, subject) for split in describe.splits}
    labelled = [sample for samples in by_split.values() for sample in samples]
    # Each sample is copied straight to its place, since joining them afterwards would hold all the scans twice.
    first_rows, n_rows = _first_rows(labelled)
    all_scans = torch.empty(n_rows, data.store.subjects[subject].n_voxels)
    by_name, samples = defaultdict(list), zip(labelled, first_rows, strict=True)
    for batch in itertools.chain.from_iterable(data.to_fit(own, split) for split, own in by_split.items()):
        labels = batch.labels
        assert labels is not None
        shown = describe(labels.captions, labels.targets)
        codes, features = content.space.encode(shown), content.features.encode(shown.embeddings, len(shown.captions))
        sample_of_shot = torch.tensor(batch.samples_of(labels.shot_lengths))
        for index, (name, scans, repeats) in enumerate(zip(batch.names, batch.scans, batch.repeats, strict=True)):
            shots = (sample_of_shot == index).nonzero()[:, 0].tolist()
            captions, lengths = [labels.captions[shot] for shot in shots], labels.shot_lengths[shots]
            sample, first_row = next(samples)
            all_scans[first_row : first_row + len(scans)] = scans
            by_name[name].append(_Showing(sample, lengths, codes[shots], features[shots], captions, repeats))
    groups = list(by_name.values())
    moments = _moments(data, [group[0].sample for group in groups])
    places = [places_of(showing.sample) for group in groups for showing in group]
    all_moments = torch.cat([keys.repeat(len(group)) for keys, group in zip(moments, groups, strict=True)])
    if data.kind == "trials":
        groups = [[group[0]._replace(lengths=torch.tensor([len(group)]))] for group in groups]
    showings = [showing for group in groups for showing in group]
    shown_keys = (stimulus_key(data.store, stimulus) for showing in showings for _, stimulus in showing.sample.shots)
    examples = Examples(
        scans=all_scans,
        lengths=torch.cat([showing.lengths for showing in showings]),
        codes=torch.cat([showing.codes for showing in showings]),
        features=torch.cat([showing.features for showing in showings]),
        captions=[caption for showing in showings for caption in showing.captions],
        samples=[len(showing.lengths) for showing in showings],
        repeats=[showing.repeats for showing in showings],
        names=[number for number, group in enumerate(groups) for _ in group],
        moments=all_moments,
        places=torch.cat(places),
        stimuli=torch.tensor([content_key(str(key).encode()) for key in shown_keys]),
    )
    # In a run, the folds must stay contiguous in time, which mostly keeps twins together as it is.
    return examples.with_twins_together() if data.kind == "trials" and content.is_open_ended else examples


def _first_rows(samples: Sequence[Sample]) -> tuple[list[int], int]:
    """Give each sample's first row when those of one name follow each other, and the number of rows in all."""
    numbers_by_name = defaultdict(list)
    for number, sample in enumerate(samples):
        numbers_by_name[sample.name].append(number)
    first_rows, n_rows = [0] * len(samples), 0
    for number in itertools.chain(*numbers_by_name.values()):
        first_rows[number] = n_rows
        n_rows += samples[number].n_scans
    return first_rows, n_rows


def unlabelled_stretches(data: StoreDataModule, subject: str) -> list[tuple[Tensor, Tensor]]:
    """Read a subject's training runs without their labels, each as its scans and their `Examples.places`."""
    samples = data.recorded("train", subject)
    scans = [scans for batch in data.unlabelled(samples) for scans in batch.scans]
    return list(zip(scans, map(places_of, samples), strict=True))


def places_of(sample: Sample) -> Tensor:
    """Give the (n_scans,) `Examples.places` of a run, clip or trial."""
    run = sample.pieces[0].take.first.source_run.casefold()
    return torch.tensor([content_key(f"{scan}:{run}".encode()) for scan in sample.clock])


def _moments(data: StoreDataModule, samples: Sequence[Sample]) -> list[Tensor]:
    """Give the `Examples.moments` of each of one subject's samples, which are no repeats of each other.

    Runs' names play no part, since the order of films is often counterbalanced. Where several runs show the same at the
    same time, as a localiser's do, the first is matched with another subject's first, and so on.
    """
    turns: Counter[tuple[int, str]] = Counter()
    moments = []
    for sample in samples:
        shown = [key for n_scans, stimulus in sample.shots for key in [stimulus_key(data.store, stimulus)] * n_scans]
        if sample.tr is None:  # trials of one class have equal captions, and are other stimuli all the same
            shown = [f"{sample.name}:{shown[0]}"]
        keys = list(zip(sample.clock, shown, strict=True))
        moments.append(torch.tensor([content_key(f"{turns[key]}:{key}".encode()) for key in keys]))
        turns.update(keys)
    return moments
