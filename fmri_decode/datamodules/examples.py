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
from fmri_decode.models.linear.examples import Examples
from fmri_decode.models.linear.stimulus_space import StimulusSet, StimulusSpace
from fmri_decode.store import BLANK, Split, content_key

MAX_STIMULI = 10_000
MIN_SHOTS_OF_CLASS = 3
TEXTS_PER_BATCH = 256


@dataclass(frozen=True)
class Describer:
    """This turns captions and their targets into a `StimulusSet`.

    ``names`` are the targets to decode. ``meaning`` is the one that embeds the captions, and is ``width`` wide.
    """

    names: Sequence[str]
    meaning: str | None
    width: int

    def __call__(self, captions: Sequence[str | None], targets: Mapping[str, Target]) -> StimulusSet:
        meanings = torch.zeros(len(captions), self.width)
        if self.meaning and self.width and self.meaning in targets:
            meanings = targets[self.meaning].values.view(len(captions), -1, self.width).mean(dim=1)
        decoded = {name: targets[name] for name in self.names if name in targets}
        values = {name: t.values.flatten(1).where(t.ids[:, None] >= 0, torch.nan) for name, t in decoded.items()}
        return StimulusSet(captions, meanings, values)


def training_stimuli(data: StoreDataModule, describe: Describer) -> tuple[StimulusSet, Tensor]:
    """Give the distinct stimuli and how often each was shown."""
    counts = _training_counts(data)
    stimuli = list(counts)
    tables = {
        name: data.training_targets(name) for name in {*describe.names, describe.width and describe.meaning} if name
    }
    targets = {name: table.complete(table.gather(stimuli)) for name, table in tables.items()}  # type: ignore[misc]
    return describe(list(map(data.store.caption, stimuli)), targets), torch.tensor(list(counts.values()))


def training_captions(data: StoreDataModule) -> list[list[str]]:
    """List all the captions of each of the `training_stimuli`. A blank has none."""
    return [[] if s == BLANK else list(data.store.stimuli[s].captions) for s in _training_counts(data)]


def meanings_of_texts(data: StoreDataModule, describe: Describer, texts: Sequence[str]) -> Tensor:
    """Embed texts that are not in the store, as (len(texts), n_meanings)."""
    assert describe.meaning is not None
    table, meanings = data.embed_texts(describe.meaning, texts), []
    for numbers in torch.arange(len(texts)).split(TEXTS_PER_BATCH):
        target = table.complete(table.gather(numbers.tolist()))
        meanings.append(target.values.view(len(numbers), -1, describe.width).mean(dim=1))
    return torch.cat(meanings)


def _training_counts(data: StoreDataModule) -> dict[int, int]:
    """Count each training stimulus's showings. Of very many stimuli, keep the commonest and then some at random."""
    counts = Counter(stimulus for sample in data.labelled("train") for _, stimulus in sample.shots)
    stimuli = torch.tensor(sorted(counts))[torch.randperm(len(counts), generator=torch.Generator().manual_seed(0))]
    kept = sorted(sorted(stimuli.tolist(), key=counts.__getitem__)[-MAX_STIMULI:])
    return {stimulus: counts[stimulus] for stimulus in kept}


def is_open_ended(data: StoreDataModule) -> bool:
    """Say whether a new shot will mostly have a caption that training lacks, as in a film and unlike in a localiser.

    Captions recur if most training shots share theirs with another shot of the subject, and most validation shots
    theirs with a training shot. Blanks do not count, and nor do repeats of a run or of a trial.
    """
    counts, validation = Counter(_shown_captions(data, "train")), _shown_captions(data, "val")
    known = {caption for _, caption in counts}
    recurs_in_training = 2 * sum(count for count in counts.values() if count > 1) >= counts.total()
    return not (recurs_in_training and 2 * sum(caption in known for _, caption in validation) >= len(validation))


def recurring_captions(data: StoreDataModule) -> list[str]:
    """List the captions that some subject saw in at least `MIN_SHOTS_OF_CLASS` training shots, repeats aside."""
    counts = Counter(_shown_captions(data, "train"))
    return sorted({text for (_, text), n in counts.items() if isinstance(text, str) and n >= MIN_SHOTS_OF_CLASS})


def _shown_captions(data: StoreDataModule, split: Split) -> list[tuple[str, str | int]]:
    """List the subject and the caption of each shot but blanks and repeats. Without a caption, it is the stimulus."""
    samples = {(sample.subject, sample.name): sample for sample in data.labelled(split)}.values()
    return [(s.subject, data.store.caption(shown) or shown) for s in samples for _, shown in s.shots if shown != BLANK]


class _Showing(NamedTuple):
    sample: Sample
    lengths: Tensor
    codes: Tensor
    meanings: Tensor
    captions: list[str | None]
    repeats: int


def examples_of(
    data: StoreDataModule, split: Split, subject: str, space: StimulusSpace, describe: Describer
) -> Examples | None:
    """Read a subject's labelled scans of a split; None if there are none.

    A trial's repeats become one shot. A run's or clip's repeats follow each other, so that they share a fold.
    """
    if not (labelled := data.labelled(split, subject)):
        return None
    # Each sample is copied straight to its place, since joining them afterwards would hold all the scans twice.
    first_rows, n_rows = _first_rows(labelled)
    all_scans = torch.empty(n_rows, data.store.subjects[subject].n_voxels)
    by_name, samples = defaultdict(list), zip(labelled, first_rows, strict=True)
    for batch in data.whole(split, subject):
        labels = batch.labels
        assert labels is not None
        shown = describe(labels.captions, labels.targets)
        codes, meanings = space.encode(shown), space.meanings_of(shown)
        sample_of_shot = torch.tensor(batch.samples_of(labels.shot_lengths))
        for index, (name, scans, repeats) in enumerate(zip(batch.names, batch.scans, batch.repeats, strict=True)):
            shots = (sample_of_shot == index).nonzero()[:, 0].tolist()
            captions, lengths = [labels.captions[shot] for shot in shots], labels.shot_lengths[shots]
            sample, first_row = next(samples)
            all_scans[first_row : first_row + len(scans)] = scans
            by_name[name].append(_Showing(sample, lengths, codes[shots], meanings[shots], captions, repeats))
    groups = list(by_name.values())
    moments = _moments(data, [group[0].sample for group in groups])
    places = [places_of(showing.sample) for group in groups for showing in group]
    all_moments = torch.cat([keys.repeat(len(group)) for keys, group in zip(moments, groups, strict=True)])
    if data.kind == "trials":
        groups = [[group[0]._replace(lengths=torch.tensor([len(group)]))] for group in groups]
    showings = [showing for group in groups for showing in group]
    return Examples(
        scans=all_scans,
        lengths=torch.cat([showing.lengths for showing in showings]),
        codes=torch.cat([showing.codes for showing in showings]),
        meanings=torch.cat([showing.meanings for showing in showings]),
        captions=[caption for showing in showings for caption in showing.captions],
        samples=[len(showing.lengths) for showing in showings],
        repeats=[showing.repeats for showing in showings],
        names=[number for number, group in enumerate(groups) for _ in group],
        moments=all_moments,
        places=torch.cat(places),
    )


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
