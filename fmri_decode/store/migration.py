"""Read the recordings of a store of format 1, in which a key's meaning went by its position."""

import json
import math
from collections.abc import Sequence
from typing import Any

import h5py

from fmri_decode.store.records import Stimulus


def details_of_format_1(file: h5py.File, settings: dict[str, Any], stimuli: Sequence[Stimulus]) -> list[str]:
    """Give the `Index.details` that such a store implies.

    A recording's first key was its signal. In a user's run, those of its raw scans came next, unless scans repeated.
    """
    group = file["recordings"]
    table, keys = group["table"][:], group["keys"][:]
    optional = {"source_run": "source_runs", "source_offset": "source_offsets", "video_onset": "video_onsets"}
    columns = {field: _values(group[name]) for field, name in optional.items() if name in group}
    presentations = _values(group["presentations"]) if "presentations" in group else ["null"] * len(table)
    stimulus_keys = {*file["pictures/keys"][:].tolist(), *(stimulus.key for stimulus in stimuli)}
    texts = []
    for index, (row, presentation) in enumerate(zip(table, map(json.loads, presentations), strict=True)):
        own = keys[row["first_key"] :][: row["n_keys"]].tolist()
        details = {field: values[index] for field, values in columns.items()} | {"signal": own[0] if own else None}
        if presentation:
            details |= {"presentation": presentation, "run": presentation[0], "order": presentation[2]}
        if row["tr"] and settings.get("importer") in ("runs", "bids"):
            n_raw_scans = row["n_scans"] + math.ceil(round((settings.get("lag") or 0) / row["tr"], 6))
            if len(scan_keys := own[1 : 1 + n_raw_scans]) == n_raw_scans and stimulus_keys.isdisjoint(scan_keys):
                details["scan_keys"] = scan_keys
        texts.append(json.dumps(details))
    return texts


def _values(dataset: h5py.Dataset) -> list[Any]:
    return (dataset.asstr() if dataset.dtype == object else dataset)[:].tolist()
