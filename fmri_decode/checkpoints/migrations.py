"""Bring the content of an earlier release's checkpoint or export up to the present format, in memory."""

from typing import Any

KEY = "fmri_decode"
VERSION = 4


def migrated(content: dict[str, Any]) -> dict[str, Any]:
    """Return the content in the present format. That of a later format is left for the reader to refuse."""
    for version, migrate in enumerate((_from_format_1, _from_format_2, _from_format_3), 1):
        if content[KEY]["version"] == version:
            content = migrate(content)
    return content


def _from_format_3(content: dict[str, Any]) -> dict[str, Any]:
    """Format 4 may hold a map of the task `ridge` as two factors. One that is whole is read as before."""
    return content | {KEY: content[KEY] | {"version": 4}}


def _from_format_2(content: dict[str, Any]) -> dict[str, Any]:
    """Format 3 adds a caption writer to the task `evidence`, whose state is whole without one."""
    return content | {KEY: content[KEY] | {"version": 3}}


def _from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Format 2 differs only in the state of the task `evidence`."""
    weights = dict(content["state_dict"])
    for label, task in content[KEY]["config"]["model"]["tasks"].items():
        key = f"tasks.{label}._extra_state"
        if task and task.get("name", label) == "evidence" and weights.get(key):
            weights[key] = _evidence_from_format_1(weights[key])
    return content | {KEY: content[KEY] | {"version": 2}, "state_dict": weights}


def _evidence_from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Convert a state that read all content as recurring, with no shared space, caption embeddings or filter."""
    subjects = {}
    for subject, subject_state in state["people"].items():
        bayesian = dict(subject_state["reader"])
        direct = bayesian.pop("linear")
        subjects[subject] = {
            "projection": {"direct": direct, "width": len(direct["bias"])},
            "outliers": subject_state["familiarity"],
            "readout": {"bayesian": bayesian, "calibration": subject_state["calibration"]},
            "retinotopy": subject_state["retinotopy"],
        }
    content = {"space": state["world"], "durations": state["durations"], "is_open_ended": False}
    return {"content": content, "subjects": subjects}
