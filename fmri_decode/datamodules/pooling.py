"""Join the samples of subjects who saw the same showing, for `predict --pool`."""

import logging
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from fmri_decode.datamodules.samples import Sample
from fmri_decode.errors import UserError

log = logging.getLogger(__name__)


class NothingToPool(UserError):
    """No showing of the test split has two viewers."""


def pooled_samples(samples: Sequence[Sample]) -> list[Sample]:
    """Give one sample for each showing that several subjects saw. The others are left out.

    Labelled runs are the same showing if they have the same shots, whatever their names. Trials, and unlabelled runs
    of one start and length, are matched by name. Only the grouping looks at the labels; the model never sees them.
    """
    showings: dict[Hashable, list[Sample]] = defaultdict(list)
    turns: Counter[Hashable] = Counter()
    for sample in samples:
        content = sample.shots if sample.tr and sample.shots else (sample.name, sample.clock[0])
        showing = sample.tr, len(sample.clock), content
        showings[showing, turns[sample.subject, showing]].append(sample)
        turns[sample.subject, showing] += 1
    pooled, names = [], Counter[str]()
    for first, *others in showings.values():
        if others:
            # With counterbalanced films or unequal stretches, one name stands for several showings.
            names[first.name] += 1
            name = first.name if names[first.name] == 1 else f"{first.name} ({names[first.name]})"
            pooled.append(replace(first, name=name, viewers=(first, *others)))
    if not pooled:
        raise NothingToPool(
            "no two subjects saw the same test run or stimulus, so there is nothing to pool. Runs must have the same "
            "events and length or, without events, the same name, start and length. Leave out --pool."
        )
    if n_alone := len(samples) - sum(len(sample.viewers) for sample in pooled):
        log.warning("%d test recordings match no other subject's, and are left out of the pool.", n_alone)
    return pooled
