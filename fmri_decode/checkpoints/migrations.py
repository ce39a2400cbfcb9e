"""Bring the content of an earlier release's checkpoint or export up to the present format, in memory."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

KEY = "fmri_decode"
VERSION = 5

State = dict[str, Any]


def migrated(content: dict[str, Any]) -> dict[str, Any]:
    """Return the content in the present format. That of a later format is left for the reader to refuse."""
    for version, migrate in enumerate((_from_format_1, _from_format_2, _from_format_3, _from_format_4), 1):
        if content[KEY]["version"] == version:
            content = migrate(content)
    return content


def _from_format_4(content: dict[str, Any]) -> dict[str, Any]:
    """Format 5 gives the task `evidence` several feature spaces, where it had the one embedding of captions."""
    return _with_evidence(content, 5, _evidence_from_format_4)


def _from_format_3(content: dict[str, Any]) -> dict[str, Any]:
    """Format 4 may hold a map of the task `ridge` as two factors. One that is whole is read as before."""
    return content | {KEY: content[KEY] | {"version": 4}}


def _from_format_2(content: dict[str, Any]) -> dict[str, Any]:
    """Format 3 adds a caption writer to the task `evidence`, whose state is whole without one."""
    return content | {KEY: content[KEY] | {"version": 3}}


def _from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Format 2 differs only in the state of the task `evidence`."""
    return _with_evidence(content, 2, lambda state, _: _evidence_from_format_1(state))


def _with_evidence(content: dict[str, Any], version: int, convert: Callable[[State, State], State]) -> dict[str, Any]:
    """Raise the content to a ``version``. ``convert`` is given the state and the options of each task `evidence`."""
    weights = dict(content["state_dict"])
    for label, task in content[KEY]["config"]["model"]["tasks"].items():
        key = f"tasks.{label}._extra_state"
        if task and task.get("name", label) == "evidence" and weights.get(key):
            weights[key] = convert(weights[key], task)
    return content | {KEY: content[KEY] | {"version": version}, "state_dict": weights}


def _evidence_from_format_4(state: State, options: State) -> State:
    """Make the embedding of captions a feature space, by turning all that holds it onto its principal axes."""
    state = copy.deepcopy(state)
    content, owners = state["content"], [*state["subjects"].values(), *filter(None, [state.get("pool")])]
    index, content["features"] = content["space"].pop("index", None), {"spaces": {}}
    for readout in (owner["readout"] for owner in owners):
        slope, beats_chance = readout.pop("slope", 0), readout.pop("beats_chance", True)
        readout["reliability"] = {
            "slope": slope,
            "beats_chance": beats_chance,
            "rank": readout.pop("rank_accuracy", None),
        }
        hubness = readout.pop("hubness", None)
        readout["captioner"] = {
            "by_topic": hubness is not None,
            "handicaps": None if hubness is None else hubness / 2,
            "channel": readout.pop("channel", None),
            "doubt": 0,
            "writes": True,
        }
    for subject in state["subjects"].values():
        subject["drawings"] = subject.pop("retinotopy")
    if index is None:
        return state

    n_axes, n_meanings = index["axes"].shape
    axes = torch.cat([index["axes"], torch.linalg.qr(index["axes"].T, mode="complete").Q.T[n_axes:]])
    variances = torch.nn.functional.pad(index["variances"], (0, n_meanings - n_axes))

    def turned(values: Tensor) -> Tensor:
        return torch.cat([values[..., :-n_meanings], values[..., -n_meanings:] @ axes.T], dim=-1)

    content["features"]["spaces"][options["meaning"]] = {
        "modality": "text",
        "basis": {"mean": index["centre"], "axes": axes, "scale": 1},
        "whitening": (1 + variances / 3).rsqrt(),
    }
    topic_gains = (1 + variances).sqrt()
    content["index"] = {
        "directions": turned(index["directions"]),
        "typical": index["typical"],
        "topic_gains": topic_gains,
    }
    if corpus := content.get("corpus"):
        corpus["axes"] = axes @ corpus["axes"]
    maps = [subject["projection"]["direct"] for subject in state["subjects"].values()]
    if shared := state.get("shared"):
        maps.append(shared["readout"])
        shared["targets"] = turned(shared["targets"])
    for linear_map in maps:
        linear_map["weight"], linear_map["bias"] = turned(linear_map["weight"]), turned(linear_map["bias"])
    for readout in (owner["readout"] for owner in owners if owner["readout"].get("offset") is not None):
        readout["offset"] = turned(readout["offset"])
    return state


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
