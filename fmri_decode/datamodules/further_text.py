"""Read captions with no brain data, which the user supplies for the caption writer to learn from."""

import logging
from collections.abc import Sequence
from pathlib import Path

from fmri_decode.datamodules.targets import Contents, Embeddable
from fmri_decode.errors import UserError
from fmri_decode.io.table import MAX_CAPTION_CHARACTERS, read_text
from fmri_decode.io.text import words
from fmri_decode.store import Store

log = logging.getLogger(__name__)

MAX_LINES = 50_000


class Lines(Contents):
    """This offers each of some ``texts`` for embedding, as if it were the caption of a stimulus."""

    def __init__(self, store: Store, texts: Sequence[str]) -> None:
        super().__init__(store)
        self._texts = texts

    def of(self, stimulus: int, modality: str) -> tuple[Embeddable, ...]:
        """Give the text whose index is ``stimulus``."""
        return (self._texts[stimulus],)


def read_further_text(path: Path, store: Store) -> list[str]:
    """Read one caption from each line, without repeats and without any that a stimulus of the ``store`` has.

    Those of training are learnt anyway, and those of other splits must not be.
    """
    if path.suffix.lower() != ".txt":
        raise UserError(f"{path} must be a .txt file with one caption on each line. Save it as one.")
    lines = [" ".join(line.split()) for line in read_text(path).splitlines() if line.strip()]
    if not 0 < len(lines) <= MAX_LINES:
        raise UserError(f"{path} has {len(lines):,} captions. Give 1 to {MAX_LINES:,}, one on each line.")
    if len(longest := max(lines, key=len)) > MAX_CAPTION_CHARACTERS:
        raise UserError(
            f"{path}: the line that starts {longest[:40]!r} has over {MAX_CAPTION_CHARACTERS} characters. "
            "Give one caption on each line."
        )
    known = {words(caption) for stimulus in store.stimuli for caption in stimulus.captions}
    by_words = {words(line): line for line in lines}
    if n_known := len(by_words.keys() & known):
        log.info("%d captions of %s are left out, as the store has them.", n_known, path)
    return [line for key, line in by_words.items() if key not in known]
