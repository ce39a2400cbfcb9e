"""Choose which of the papers' own scores may stand beside a result of ours."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from fmri_decode.errors import UserError


@functools.cache
def published_tables() -> dict[str, Any]:
    """Read the papers' tables, by the name of their test set."""
    return yaml.safe_load(Path(__file__).with_name("papers.yaml").read_bytes())


def is_of(name: str, results: Mapping[str, Any]) -> bool:
    """Say whether a published table is of the test set that these ``results`` are of."""
    return _agrees(results.get("test_set", {}), published_tables()[name]["test_set"])


def published_rows(name: str, results: Sequence[Mapping[str, Any]], scores: Sequence[str]) -> dict[str, Any]:
    """Give the `source`, the `rows` that share the test set and a protocol with the ``results``, and `notes`."""
    table = published_tables()[name]
    ours = results[0]
    if "test_set" not in ours:
        raise UserError("--papers needs to know the test set, which these scores do not say. Run `evaluate` again.")
    if not is_of(name, ours):
        raise UserError(f"--papers {name} is for {table['described']}, and these scores are not. Leave it out.")
    changed = {score for result in results for score in result["changed_protocols"]} & set(scores)
    rows, notes, other_clips = {}, [], []
    for method, row in table["rows"].items():
        if not _agrees(ours["test_set"], row.get("test_set", {})):
            other_clips.append(method)
            continue
        comparable = {score: value for score, value in row["scores"].items() if score in set(scores) - changed}
        if "frame_ssim" in comparable and not _has_frame_size(results, row.get("frames")):
            del comparable["frame_ssim"]
            notes.append(
                f"{method}'s frame_ssim is left out, as its frames are {row.get('frames', 'of unknown size')}."
            )
        if comparable:
            rows[method] = comparable
            notes += [f"{method} {row['differs']}."] if "differs" in row else []
    notes += [f"The published rows {table['differs']}."] if rows and "differs" in table else []
    if changed:
        notes.append(f"Published values are left out for {', '.join(sorted(changed))}, whose options were changed.")
    if other_clips:
        notes.append(f"Left out, as their clips have another length: {', '.join(other_clips)}.")
    if any(reason != "unlabelled" for reason in ours["left_out"]):
        notes.append("Part of the test set was not scored here.")
    return {"source": table["source"], "rows": rows, "notes": notes}


def _has_frame_size(results: Sequence[Mapping[str, Any]], size: str | None) -> bool:
    """Tell whether some of our frames have this ``size``, which only the text of the protocol records."""
    return any(f"at {size} pixels" in own["overall"].get("frame_ssim", {}).get("protocol", "") for own in results)


def _agrees(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool:
    return all(ours.get(key) == value for key, value in theirs.items())
