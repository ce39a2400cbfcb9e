"""Joining the samples of subjects who saw the same showing, for `predict --pool`."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from fmri_decode.datamodules.samples import Sample
from fmri_decode.errors import UserError


class NothingToPool(UserError):
    """No showing of the test split has two viewers."""


def pooled_samples(samples: Sequence[Sample]) -> list[Sample]:
    """Give one sample for each showing that several subjects saw. The others are left out.

    Labelled runs are the same showing if they have the same shots, whatever their names. Trials, and unlabelled runs
    of one length, are matched by name. Only the grouping looks at the labels; the model never sees them.
    """
    showings: dict[Hashable, list[Sample]] = defaultdict(list)
    turns: Counter[Hashable] = Counter()
    for sample in samples:
        content = sample.shots if sample.tr and sample.shots else sample.name
        showing = sample.tr, len(sample.clock), content
        showings[showing, turns[sample.subject, showing]].append(sample)
        turns[sample.subject, showing] += 1
    pooled, names = [], set()
    for viewers in (viewers for viewers in showings.values() if len(viewers) > 1):
        # With counterbalanced films, one run's name stands for several showings.
        named = next((viewer for viewer in viewers if viewer.name not in names), None)
        if named is None:
            raise UserError(f"the run {viewers[0].name!r} names several showings. Name each run after what it shows.")
        names.add(named.name)
        pooled.append(replace(named, viewers=(named, *(viewer for viewer in viewers if viewer is not named))))
    if not pooled:
        raise NothingToPool(
            "no two subjects saw the same test run or stimulus, so there is nothing to pool. Runs must have the same "
            "events and length or, without events, the same name and length. Leave out --pool."
        )
    return pooled
