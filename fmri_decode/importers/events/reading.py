"""This module says how a study's events were read, or stops with the choices where its tables do not settle that."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence

from fmri_decode.errors import UserError, some_of
from fmri_decode.importers.events.markers import is_description, names_response
from fmri_decode.importers.events.timeline import Event
from fmri_decode.io.table import Row
from fmri_decode.splitting.audit.viewings import MAX_CLASSES

MEDIA_NAME = re.compile(r".+\.(jpe?g|png|bmp|tiff?|gif|webp|mp4|mov|avi|mkv|webm)", re.IGNORECASE)
ROLE = re.compile(
    r"(exp(eriment(al)?)?|stim(ulus|uli)?|train(ing)?|test(ing)?|catch|oddball|trial|task|image|picture|video|study"
    r"|old|new|target|lure|repeat|novel|filler)s?",
    re.IGNORECASE,
)
TIMING_OR_OUTCOME = re.compile(r"onset|offset|duration|time|accuracy|correct")
MIN_ROWS_TO_DOMINATE = 8
N_EXAMPLES = 3


def doubt_about_trial_types(runs: Sequence[Sequence[Event]], has_caption_file: bool) -> str | None:
    """Say why `trial_type` cannot be taken unasked for the classes that these events show, or give None."""
    events = [event for run in runs for event in run]
    names = {event.caption for event in events}
    if not names:
        return "no column says what was shown"
    showings_in_a_run = len(events) / sum(len({event.caption for event in run}) for run in runs)
    if len(names) > MAX_CLASSES and showings_in_a_run <= 2 and not all(map(is_description, names)):
        return f"trial_type has {len(names)} names that are each rare, so they may be single stimuli or classes"
    if has_caption_file:
        return None
    if codes := sorted(filter(_is_code, names)):
        return f"trial_type has codes ({some_of(codes)}), which do not say what was shown"
    says_little = len(names) == 1 or all(map(ROLE.fullmatch, names))
    for column, values in _candidates([event.row for event in events]).items():
        n_texts = sum(any(map(str.isalpha, value)) for value in values)
        says_more = says_little or n_texts > max(len(names), 2) or any(map(MEDIA_NAME.fullmatch, values))
        if says_more and column != "trial_type":
            return f"{column} may say more than trial_type, so either may name what was shown"
    return None


def dominant_value(counts: Counter[str]) -> str | None:
    """Give the value that fills far more rows than any other, as one for `nothing shown` does."""
    if len(counts) < 2:
        return None
    (commonest, n_rows), (_, n_of_next) = counts.most_common(2)
    stands_out = n_rows > 1.75 * n_of_next and n_rows - n_of_next >= counts.total() / 5
    return commonest if stands_out and n_rows >= MIN_ROWS_TO_DOMINATE else None


def unsettled(reason: str, rows: Sequence[Row], shown: Sequence[Event]) -> UserError:
    """Show the columns of all ``rows``, and the options for each way to read those that show something."""
    lines = [f"{rows[0].file}: {reason}. The columns of the events are:"]
    for column, values in _columns(rows).items():
        examples = _commonest(values, N_EXAMPLES)
        such_as = f", such as {examples}" if values else ""
        lines.append(f"  {column}: {len(values)} different{such_as}")
    lines.append("Add the options of the reading that you mean:")
    for column, values in _candidates([event.row for event in shown] or rows).items():
        blank = [f"--blank={value}"] if (value := dominant_value(values)) else []
        are_files = any(map(MEDIA_NAME.fullmatch, values))
        if are_files or len(values) > MAX_CLASSES:
            options = shlex.join(["--stimulus_column", column, *blank])
            lines.append(f"  {options}    single stimuli, of which none is in two splits")
        if not are_files:
            options = shlex.join(["--caption_column", column, *blank])
            lines.append(f"  {options}    classes or captions, which may be in every split")
        if blank:
            lines.append(f"    or, if {value} was shown, {shlex.join(['--keep', f'{column}=*'])} in place of --blank")
    lines.append("Stimuli that are files need --stimuli DIR or --captions FILE, unless they lie in `stimuli`.")
    lines.append("--blank names values that mean nothing shown, and --keep COLUMN=VALUE chooses rows.")
    return UserError("\n".join(lines))


def described(column: str, names: Counter[str], are_single: bool) -> str:
    """Say what a column's ``names`` were taken for."""
    kind = "single stimuli, of which none is in two splits" if are_single else "classes or captions, in any split"
    examples = _commonest(names, N_EXAMPLES if len(names) > MAX_CLASSES else len(names))
    return f"{column} names what was shown: {len(names)} {kind} ({examples}), in {names.total()} rows"


def _commonest(values: Counter[str], count: int) -> str:
    return ", ".join(value[:40] for value, _ in values.most_common(count))


def _is_code(name: str) -> bool:
    """Say whether a name has no word in it, as `-1`, `B` and `Image_16` have none."""
    return not any(len(word.encode()) > 1 and re.fullmatch(r"\D*[^\W\d_]\D*", word) for word in name.split())


def _columns(rows: Sequence[Row]) -> dict[str, Counter[str]]:
    columns: dict[str, Counter[str]] = {}
    for row in rows:
        for column, cell in row.all_cells.items():
            if column not in ("onset", "duration"):
                columns.setdefault(column, Counter()).update([cell] if cell else [])
    return columns


def _candidates(rows: Sequence[Row]) -> dict[str, Counter[str]]:
    """Keep the columns that could name what was shown: not a constant, a time or the person's response."""
    return {
        column: values
        for column, values in _columns(rows).items()
        if len(values) >= (1 if column == "trial_type" else 2)
        and not (names_response(column) or TIMING_OR_OUTCOME.search(column))
    }
