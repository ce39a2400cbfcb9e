"""A store's data, in the form that the task `evidence` fits."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from fmri_decode.batch import Target
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.lightning_modules.task import labels_of
from fmri_decode.models.evidence.linear import Examples
from fmri_decode.models.evidence.world import Shown, World
from fmri_decode.store import Split

MAX_STIMULI = 10_000


@dataclass(frozen=True)
class Describer:
    """``names`` are the targets to decode. ``meaning`` is the one that embeds the captions, ``width`` wide."""

    names: Sequence[str]
    meaning: str | None
    width: int

    def __call__(self, captions: Sequence[str | None], targets: Mapping[str, Target]) -> Shown:
        meanings = torch.zeros(len(captions), self.width)
        if self.meaning and self.width and self.meaning in targets:
            meanings = targets[self.meaning].values.view(len(captions), -1, self.width).mean(dim=1)
        own = {name: targets[name] for name in self.names if name in targets}
        return Shown(
            captions, meanings, {n: t.values.flatten(1).where(t.ids[:, None] >= 0, torch.nan) for n, t in own.items()}
        )


def training_stimuli(data: StoreDataModule, describe: Describer) -> tuple[Shown, Tensor]:
    """Distinct stimuli and how often each was shown. Of very many, the commonest and then some at random."""
    counts = Counter(stimulus for sample in data.labelled("train") for _, stimulus in sample.shots)
    stimuli = torch.tensor(sorted(counts))[torch.randperm(len(counts), generator=torch.Generator().manual_seed(0))]
    kept = sorted(sorted(stimuli.tolist(), key=counts.__getitem__)[-MAX_STIMULI:])
    tables = {
        name: data.training_targets(name) for name in {*describe.names, describe.width and describe.meaning} if name
    }
    targets = {name: table.complete(table.gather(kept)) for name, table in tables.items()}  # type: ignore[misc]
    return describe(list(map(data.store.caption, kept)), targets), torch.tensor([counts[stimulus] for stimulus in kept])


class _Sample(NamedTuple):
    scans: Tensor
    lengths: Tensor
    codes: Tensor
    captions: list[str | None]
    repeats: int


def examples_of(
    data: StoreDataModule, split: Split, subject: str, world: World, describe: Describer
) -> Examples | None:
    """A trial's repeats become one shot. A run's or clip's repeats follow each other, so that they share a fold."""
    named = defaultdict(list)
    for batch in data.whole(split, subject):
        labels = labels_of(batch)
        codes = world.encode(describe(labels.captions, labels.targets))
        owners = torch.tensor(batch.samples_of(labels.shot_lengths))
        for index, name in enumerate(batch.names):
            own = (owners == index).nonzero()[:, 0].tolist()
            captions = [labels.captions[shot] for shot in own]
            named[name].append(
                _Sample(batch.scans[index], labels.shot_lengths[own], codes[own], captions, batch.repeats[index])
            )
    if not named:
        return None
    if data.kind == "trials":
        named = {
            name: [own[0]._replace(scans=torch.cat([s.scans for s in own]), lengths=len(own) * own[0].lengths)]
            for name, own in named.items()
        }  # type: ignore[assignment]
    samples = [sample for own in named.values() for sample in own]
    return Examples(
        scans=torch.cat([sample.scans for sample in samples]),
        lengths=torch.cat([sample.lengths for sample in samples]),
        codes=torch.cat([sample.codes for sample in samples]),
        captions=[caption for sample in samples for caption in sample.captions],
        samples=[len(sample.lengths) for sample in samples],
        repeats=[sample.repeats for sample in samples],
        names=[number for number, own in enumerate(named.values()) for _ in own],
    )
