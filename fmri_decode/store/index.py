"""An index lists recordings: their rows among the scans, their splits and shots, and what they are known by."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import astuple, fields
from typing import Any

import h5py
import numpy as np

from fmri_decode.errors import UserError
from fmri_decode.store import layout
from fmri_decode.store.records import BLANK, SPLITS, Presentation, Recording, Screening, StoredShot

IN_TABLES = ("subject", "name", "split", "start", "n_scans", "tr", "shots", "keys", "session", "place")
DEFAULTS = {entry.name: entry.default for entry in fields(Recording) if entry.name not in IN_TABLES}


class Index:
    """This holds the tables of an HDF5 ``group`` in memory, and makes a `Recording` of a row when asked.

    ``details`` has each row's further fields as JSON, where they differ from the defaults.
    """

    def __init__(self, group: h5py.Group, subjects: Sequence[str], details: Sequence[str] | None = None) -> None:
        self.subjects = list(subjects)
        self.table, self.shots, self.keys = (group[name][:] for name in ("table", "shots", "keys"))
        self.names, self.sessions = group["names"].asstr()[:], group["sessions"].asstr()[:]
        self.details = group["details"].asstr()[:] if details is None else details

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, index: int) -> Recording:
        subject, split, start, n_scans, tr, shot, n_shots, key, n_keys = self.table[index].item()
        details = json.loads(self.details[index])
        return Recording(
            subject=self.subjects[subject],
            name=self.names[index],
            split=SPLITS[split],
            start=start,
            n_scans=n_scans,
            tr=tr or None,
            shots=tuple(StoredShot(*row) for row in self.shots[shot : shot + n_shots].tolist()),
            keys=tuple(self.keys[key : key + n_keys].tolist()),
            session=self.sessions[index],
            presentation=Presentation(*shown) if (shown := details.pop("presentation", None)) else None,
            screenings=tuple(Screening(*screening) for screening in details.pop("screenings", ())),
            scan_keys=tuple(details.pop("scan_keys", ())),
            **details,
        )

    def faults(self, n_rows: np.ndarray, n_stimuli: int) -> list[str]:
        """Name the parts that do not match a store with (n_subjects,) ``n_rows`` of scans."""
        table, shots = self.table, self.shots
        if table.dtype != layout.RECORDING or shots.dtype != layout.SHOT:
            return ["columns"]
        scans_before = np.concatenate([[0], np.cumsum(shots["n_scans"])])
        n_scans_in_shots = scans_before[table["first_shot"] + table["n_shots"]] - scans_before[table["first_shot"]]
        checks = {
            "names": len(self.names) == len(self.sessions) == len(self.details) == len(table),
            "order": np.array_equal(table["first_shot"], np.cumsum(table["n_shots"]) - table["n_shots"]),
            "splits": np.isin(table["split"], range(len(SPLITS))).all(),
            "scans": (table["start"] + table["n_scans"] <= n_rows[table["subject"]]).all(),
            "shots": ((n_scans_in_shots == table["n_scans"]) | (table["n_shots"] == 0)).all(),
            "stimuli": ((shots["stimulus"] >= BLANK) & (shots["stimulus"] < n_stimuli)).all(),
        }
        return [name for name, holds in checks.items() if not holds]


def write_index(
    group: h5py.Group, recordings: Sequence[Recording], subjects: Sequence[str], fingerprint: "hashlib._Hash"
) -> None:
    """Write the ``recordings`` into ``group``, and add them to the ``fingerprint``."""
    numbers = {name: number for number, name in enumerate(subjects)}
    rows: list[tuple] = []
    shots: list[tuple] = []
    keys: list[int] = []
    for r in recordings:
        place = (numbers[r.subject], SPLITS.index(r.split), r.start, r.n_scans, r.tr or 0)
        rows.append((*place, len(shots), len(r.shots), len(keys), len(r.keys)))
        shots.extend(map(astuple, r.shots))
        keys.extend(r.keys)
    tables = {"table": np.array(rows, layout.RECORDING), "shots": np.array(shots, layout.SHOT)}
    for name, table in (tables | {"keys": np.array(keys, "<i8")}).items():
        group.create_dataset(name, data=table, fletcher32=len(table) > 0)
        fingerprint.update(table.tobytes())
    texts = {
        "names": [r.name for r in recordings],
        "sessions": [r.session for r in recordings],
        "details": [json.dumps(_details(r), default=astuple) for r in recordings],
    }
    for name, values in texts.items():
        group.create_dataset(name, data=np.array(values, object), dtype=layout.TEXT)
        fingerprint.update(json.dumps(values).encode())


def check_apart(recordings: Sequence[Recording]) -> None:
    """Refuse any key that is in two splits."""
    first_with_key: dict[int, Recording] = {}
    for r in recordings:
        for other in (first_with_key.setdefault(key, r) for key in r.keys):
            if other.split != r.split:
                raise UserError(
                    f"{r.name!r} in {r.split} shares a recording, picture or clip with {other.name!r} in "
                    f"{other.split}, which would inflate the scores. Check the files for copies."
                )


def _details(recording: Recording) -> dict[str, Any]:
    defaults = DEFAULTS | {"source_run": recording.name}
    return {name: getattr(recording, name) for name in defaults if getattr(recording, name) != defaults[name]}
