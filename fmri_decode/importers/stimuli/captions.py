"""This module gives a store's stimuli the captions of `--captions`."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace

from fmri_decode.errors import UserError, located
from fmri_decode.importers.stimuli.caption_file import CaptionFile
from fmri_decode.importers.stimuli.names import match_names
from fmri_decode.store import Stimulus, StoreWriter

N_EXAMPLES = 3

Naming = Iterable[tuple[int, str]]
"""A naming pairs indices of stimuli with the names that one column gives them. An index may have several."""


def add_captions(
    writer: StoreWriter, file: CaptionFile, namings: Mapping[str, Naming], stand_ins: Container[int] = ()
) -> list[str]:
    """Put the file's captions after each stimulus's own, and return the notes for the user.

    The ``namings`` are by column, and the one that has most of the file's names is used for all. The captions of the
    stimuli in ``stand_ins`` only stand in for missing ones, as a `trial_type` does, and give way to the file's.
    """
    column, keys = _best_match(file, namings)
    codes: dict[str, None] = {}
    for index, names in keys.items():
        stimulus = writer.stimuli[index]
        given = [caption for name in names for caption in file.captions[name]]
        # A cell with no letter in it is a class's number.
        kept = [text for text in stimulus.captions if index not in stand_ins and any(map(str.isalpha, text))]
        codes |= dict.fromkeys(text for text in stimulus.captions if text not in (*kept, *given))
        writer.stimuli[index] = replace(stimulus, captions=tuple(dict.fromkeys([*kept, *given])))
    writer.work.add_sources(file.path)
    writer.settings["captions"] = file.path.name
    notes = [f"captions for {len(keys)} of {len(writer.stimuli)} stimuli, matched by {column}"]
    notes += _unmatched_notes(file, writer.stimuli, keys)
    if codes:
        notes.append(f"its captions replace codes and trial types, such as {_examples(codes)}")
    notes += _class_notes([writer.stimuli[index] for index in keys])
    if file.ignored_columns:
        notes.append(f"ignored columns: {', '.join(file.ignored_columns)}")
    return [f"{file.path.name}: {note}" for note in notes]


def _best_match(file: CaptionFile, namings: Mapping[str, Naming]) -> tuple[str, dict[int, list[str]]]:
    """Choose the column that has most of the file's names. Return it and, by stimulus, the file's names.

    One column serves for all, since a number may be one stimulus's class and another's picture.
    """
    matches: dict[str, dict[int, list[str]]] = {}
    n_matched = dict.fromkeys(namings, 0)
    names_tried, ambiguities = [], []
    for column, naming in namings.items():
        named = [(index, name) for index, name in naming if name]
        names_tried += [name for _, name in named]
        matches[column] = defaultdict(list)
        try:
            with located(file.path):
                keys = match_names((name for _, name in named), file.captions)
        except UserError as doubt:
            ambiguities.append((doubt, len({name for _, name in named})))
            continue
        n_matched[column] = len(set(keys.values()))
        for index, name in named:
            if name in keys:
                matches[column][index].append(keys[name])
    best = max(n_matched, key=n_matched.__getitem__)
    # An ambiguous column is no obstacle if another matches as many names beyond doubt.
    for error, n_named in ambiguities:
        if n_named > n_matched[best]:
            raise error
    if not matches[best]:
        raise UserError(
            f"{file.path} names none of the stimuli. It has names such as {_examples(file.captions)}, and they have "
            f"{_examples(names_tried) or 'none'}. Name them as the column {' or '.join(namings)} does."
        )
    return best, matches[best]


def _unmatched_notes(file: CaptionFile, stimuli: Sequence[Stimulus], keys: Mapping[int, list[str]]) -> list[str]:
    lacking = [stimulus.name for index, stimulus in enumerate(stimuli) if index not in keys]
    # By their captions, since COCO's layout has each picture under two names.
    used = {file.captions[name] for names in keys.values() for name in names}
    unused = {captions: name for name, captions in file.captions.items() if captions not in used}
    counted = {"stimuli that it lacks": lacking, "names that match no stimulus": list(unused.values())}
    return [f"{what}: {len(names)}, such as {_examples(names)}" for what, names in counted.items() if names]


def _class_notes(stimuli: Sequence[Stimulus]) -> list[str]:
    """Warn where the first captions look like classes or roles: few, and each at the head of different captions."""
    firsts = Counter(captions[0] for captions in {stimulus.captions for stimulus in stimuli})
    if 2 * len(firsts) > firsts.total():
        return []
    return [
        f"{firsts.total()} stimuli share {len(firsts)} first captions, such as {_examples(firsts)}, by which they will "
        "be identified. If those are classes or roles, delete them from the caption column"
    ]


def _examples(names: Iterable[str]) -> str:
    return ", ".join(repr(name[:80]) for name in list(dict.fromkeys(names))[:N_EXAMPLES])
