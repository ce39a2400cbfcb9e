"""This module matches the names of stimuli to those in another file, where they are often spelled another way."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from pathlib import PurePosixPath
from typing import NamedTuple

from PIL import Image

from fmri_decode.errors import UserError
from fmri_decode.io.media import CLIP_SUFFIXES


class StimulusName(NamedTuple):
    """A stimulus's name is held in lower case and in parts, with no leading zeros in a ``stem`` that is a number."""

    folders: tuple[str, ...]
    stem: str
    suffix: str

    @classmethod
    def of(cls, text: str) -> "StimulusName":
        """Split a name into its folders, its stem and any suffix of a picture or a clip."""
        path = PurePosixPath(unicodedata.normalize("NFC", text).casefold().replace("\\", "/"))
        is_media = path.suffix in CLIP_SUFFIXES or path.suffix in Image.registered_extensions()
        stem, suffix = (path.stem, path.suffix) if is_media else (path.name, "")
        # Spreadsheets drop an id's zeros, and pandas writes 17.0 in a column that has gaps.
        number = re.fullmatch(r"0*(\d+)(\.0)?", stem)
        return cls(tuple(part for part in path.parent.parts if part != ".."), number[1] if number else stem, suffix)

    def fits(self, other: "StimulusName") -> bool:
        """Say whether two names of one stem differ only in what one of them leaves out."""
        same_folders = all(a == b for a, b in zip(self.folders[::-1], other.folders[::-1], strict=False))
        return same_folders and len({self.suffix, other.suffix} - {""}) < 2


def match_names(names: Iterable[str], entries: Mapping[str, Hashable]) -> dict[str, str]:
    """Give each of the stimuli's ``names`` the key of its entry, if it has one.

    A key that is spelled as a name belongs to that name alone. Any other may differ in letter case, a number's leading
    zeros, and a folder or suffix that one side leaves out, as long as that leaves no doubt.
    """
    parsed = {name: StimulusName.of(name) for name in names}
    matches = {name: name for name in parsed if name in entries}
    free_keys = defaultdict(list)
    for key in entries:
        if key not in matches:
            parts = StimulusName.of(key)
            free_keys[parts.stem].append((key, parts))
    claims: dict[str, str] = {}
    for name, parts in parsed.items():
        if name in matches or not (keys := [key for key, other in free_keys[parts.stem] if parts.fits(other)]):
            continue
        if rivals := [key for key in keys if entries[key] != entries[keys[0]]]:
            raise UserError(f"the stimulus {name!r} could be {keys[0]!r} or {rivals[0]!r}. Spell one as the stimulus.")
        # Two spellings of one file, as in `a.png` and `./a.png`, are no rivals.
        if PurePosixPath(earlier := claims.setdefault(keys[0], name)) != PurePosixPath(name):
            raise UserError(f"{keys[0]!r} could be the stimulus {earlier!r} or {name!r}. Give their whole names.")
        matches[name] = keys[0]
    return matches
