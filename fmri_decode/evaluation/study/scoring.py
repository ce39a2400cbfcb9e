"""Score the files that a study's participants send back."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fmri_decode.errors import UserError
from fmri_decode.evaluation import statistics
from fmri_decode.evaluation.study.formats import EXPOSURE_SECONDS, KEY_FILE, AnswerFile, Key, read_answers, read_key

# A participant may interrupt one round for every ten trials, and two in any study. With no limit, they could pick
# which rounds to answer.
TRIALS_PER_INTERRUPTION = 10
MIN_ALLOWED_INTERRUPTIONS = 2


class Choice(NamedTuple):
    """A choice is one participant's answer to one trial. Catch trials give none."""

    participant: str
    stimulus: str
    prefers_first: bool


def score_study(study: Path, responses: Sequence[Path]) -> dict[str, Any]:
    """Give the share of choices that preferred the first method, with its interval.

    ``responses`` are participants' files, or folders of them. A participant is scored or left out as a whole.
    """
    key = read_key(study)
    answer_files = _read_participants(_find_files(responses, study), key)
    excluded = {path: reason for path, response in answer_files.items() if (reason := _exclusion(response, key))}
    included = [response for path, response in answer_files.items() if path not in excluded]
    if not included:
        reasons = ", ".join(f"{reason}: {count}" for reason, count in Counter(excluded.values()).items())
        raise UserError(f"no participant is left of {len(answer_files)} ({reasons}). Collect more answers.")
    choices = [choice for response in included for choice in _choices(response, key)]
    people, stimuli, preferred = map(np.array, zip(*choices, strict=True))
    return {
        "first": key.first,
        "second": key.second,
        "first_preferred": float(preferred.mean()),
        "interval": _crossed_interval(people, stimuli, preferred),
        "chance": 0.5,
        "n_participants": len(set(people)),
        "n_stimuli": len(set(stimuli)),
        "n_trials": len(preferred),
        "n_interrupted": sum(len(response.interrupted) for response in included),
        "excluded": {str(path): reason for path, reason in excluded.items()},
        "protocol": f"two-alternative choice after {EXPOSURE_SECONDS} s of the true picture; the 95% interval "
        f"resamples participants and stimuli, and needs {statistics.MIN_UNITS} of each",
    }


def n_allowed_interruptions(key: Key) -> int:
    """Count the rounds that a participant may interrupt, and still be scored."""
    return max(MIN_ALLOWED_INTERRUPTIONS, key.trials // TRIALS_PER_INTERRUPTION)


def _find_files(responses: Sequence[Path], study: Path) -> list[Path]:
    """List the files that were named, and the JSON files below the folders that were, but not the study's key."""
    files: list[Path] = []
    for path in responses:
        if not path.exists():
            raise UserError(f"{path}: no such file or folder. Give the participants' files, or a folder of them.")
        within = (file for file in sorted(path.rglob("[!.]*")) if file.suffix.lower() == ".json")
        files += within if path.is_dir() else [path]
    files = [file for file in files if file.resolve() != (study / KEY_FILE).resolve()]
    if not files:
        raise UserError(
            f"there is no answer file in {', '.join(map(str, responses))}. "
            "Give the answers-*.json files that participants saved, or a folder that holds them."
        )
    return files


def _read_participants(files: Sequence[Path], key: Key) -> dict[Path, AnswerFile]:
    """Read each file. A participant's answers that were saved twice count once, and differing ones are refused."""
    answer_files: dict[Path, AnswerFile] = {}
    file_of: dict[str, Path] = {}
    for file in files:
        response = read_answers(file, key)
        if response.participant in file_of:
            if response == answer_files[file_of[response.participant]]:
                continue
            raise UserError(f"{file} and {file_of[response.participant]} differ, from one participant. Remove one.")
        file_of[response.participant] = file
        answer_files[file] = response
    return answer_files


def _exclusion(response: AnswerFile, key: Key) -> str | None:
    """Give the reason to leave a participant out, if there is one.

    An interrupted trial counts towards finishing. An interrupted catch trial does not: the page sets another.
    """
    sentinels = [answer for answer in response.answers if key.is_sentinel(answer)]
    n_answered = len(response.answers) - len(sentinels)
    n_skipped = sum(not key.is_sentinel(shown) for shown in response.interrupted)
    if n_answered + n_skipped != key.trials or len(sentinels) < key.n_sentinels:
        return "incomplete"
    if any(answer.chosen_picture != key.items[answer.item].true for answer in sentinels):
        return "failed a sentinel"
    if len(response.interrupted) > n_allowed_interruptions(key) or not n_answered:
        return "interrupted too often"
    return None


def _choices(response: AnswerFile, key: Key) -> list[Choice]:
    """List a participant's choices between the two methods."""
    trials = [(answer, key.items[answer.item]) for answer in response.answers if not key.is_sentinel(answer)]
    return [Choice(response.participant, item.stimulus, answer.chosen_picture == item.first) for answer, item in trials]


def _crossed_interval(people: np.ndarray, stimuli: np.ndarray, preferred: np.ndarray) -> list[float] | None:
    """Give the 95% interval of the preferred share, by resampling both participants and stimuli.

    Each draw weighs a choice by how often its participant and its stimulus were drawn.
    """
    rows, columns = (np.unique(values, return_inverse=True)[1] for values in (people, stimuli))
    draws = zip(statistics.resamples(rows.max() + 1, 0), statistics.resamples(columns.max() + 1, 1), strict=True)
    outcomes = np.stack([preferred, np.ones(len(preferred))], axis=1)
    shares = [statistics.ratio((a[:, rows] * b[:, columns]) @ outcomes) for a, b in draws]
    n_units = int(min(rows.max(), columns.max())) + 1
    bounds, share = statistics.percentiles(np.concatenate(shares), n_units), float(preferred.mean())
    if n_units < statistics.MIN_UNITS or (bounds and not statistics.is_extreme(share)):
        return bounds
    # Participants or stimuli that the study missed may prefer the other method.
    margin = statistics.unseen_share(n_units)
    return statistics.widened(bounds, [share * (1 - margin), share + margin * (1 - share)])
