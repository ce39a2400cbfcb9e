"""These are what the workflows return. Each names its folder, and reads from it what is asked for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fmri_decode.errors import UserError
from fmri_decode.evaluation.report.answer import answer
from fmri_decode.evaluation.report.scores import Score, sort_scores
from fmri_decode.predictions import PredictedShot, Prediction, by_subject, read_predictions

if TYPE_CHECKING:
    import pandas as pd

    from fmri_decode.api import Decoder

SCORE_COLUMNS = ["subject", "score", "value", "low", "high", "floor", "p", "verdict"]


@dataclass
class Fitted:
    """`fit` returns a trained model as the paths of its folder and its data.

    Attributes:
        folder: The run's folder, which holds the checkpoints.
        store: The store that the model was trained on.
    """

    folder: Path
    store: Path

    @cached_property
    def decoder(self) -> "Decoder":
        """Load the model as a `Decoder`, on the CPU."""
        from fmri_decode.api import Decoder

        return Decoder.load(self.folder)


@dataclass
class Predicted:
    """`predict` returns its predictions as the paths of their folder and their data.

    Attributes:
        folder: The folder with `predictions.jsonl` and any pictures or videos.
        store: The store that was decoded.
    """

    folder: Path
    store: Path

    @cached_property
    def table(self) -> "pd.DataFrame":
        """Give a DataFrame with a row for each trial, or for each decoded shot of a run.

        Its columns are `subject`, the run's or stimulus's `name`, and `caption`, `confidence` and `supported` as in
        `Shot`. The shots of a run also have an `onset` and a `duration` in seconds.
        """
        import pandas as pd

        rows = []
        for line in read_predictions(self.folder):
            shots: Sequence[PredictedShot | Prediction] = line.shots or [line]  # type: ignore[list-item]
            for shot in shots:
                times = {name: getattr(shot, name) for name in ("onset", "duration") if line.shots}
                output = {"caption": shot.text, "confidence": shot.confidence, "supported": shot.supported}
                rows.append({"subject": line.subject, "name": line.name, **times, **output})
        return pd.DataFrame(rows)


@dataclass
class Results:
    """`run` and `evaluate` return the scores and the report of an analysis as `Results`.

    Attributes:
        folder: The folder with `metrics.json` and `report.html`.
        metrics: The content of `metrics.json`.
        pooled: After `run`, the `Results` of the viewers decoded together. It is None if there were none to pool.
        regions: After `run` with `rois`, the `Results` of each region by its name.
    """

    folder: Path
    metrics: dict[str, Any] = field(repr=False)
    pooled: "Results | None" = field(default=None, repr=False)
    regions: Mapping[str, "Results"] = field(default_factory=dict, repr=False)
    model: Callable[[], Fitted] | None = field(default=None, repr=False)

    @property
    def report(self) -> Path:
        """Give the path of `report.html`."""
        return self.folder / "report.html"

    @cached_property
    def scores(self) -> "pd.DataFrame":
        """Give a DataFrame with a row for each score of all subjects together, as the subject `all`, and then of each.

        Its columns are `subject`, `score` (its name), `value`, the `low` and `high` ends of its 95% interval, the
        `floor` that is reached without brain data, the one-sided `p` against chance, and the `verdict` in words.
        A number that a score lacks is NaN.
        """
        import pandas as pd

        rows = []
        for subject, summaries in by_subject(self.metrics).items():
            for score in (Score.among(summaries, key) for key in summaries):
                low, high = score.interval or (None, None)
                rows.append([subject, score.key, score.value, low, high, score.floor, score.p, str(score.verdict)])
        return pd.DataFrame(rows, columns=SCORE_COLUMNS).astype(dict.fromkeys(SCORE_COLUMNS[2:-1], float))

    @property
    def answer(self) -> str:
        """Give the report's sentences, with the verdict on the first line and then the findings and the limits."""
        scores = sort_scores(self.metrics["overall"], self.metrics["tested"])
        said = answer(self.metrics, scores, self.pooled.metrics["overall"] if self.pooled else None)
        return "\n".join([f"{said.headline}.", *said.findings, *said.limits])

    @cached_property
    def decoder(self) -> "Decoder":
        """Load the model of `run` as a `Decoder`.

        After cross-validation, this first fits one more model on all the data, into `all-data/`. No score is of that
        model. The results of `evaluate`, of a region and of pooled viewers have no model, and raise `UserError`.
        """
        if self.model is None:
            raise UserError("`evaluate` has only predictions. Take the decoder from `fit`, or from `Decoder.load`.")
        return self.model().decoder
