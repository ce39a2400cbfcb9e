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
    """This is a trained model in its ``folder``, and the ``store`` that it was trained on."""

    folder: Path
    store: Path

    @cached_property
    def decoder(self) -> "Decoder":
        """Load the model."""
        from fmri_decode.api import Decoder

        return Decoder.load(self.folder)


@dataclass
class Predicted:
    """This is a ``folder`` of predictions for the test split of ``store``."""

    folder: Path
    store: Path

    @cached_property
    def table(self) -> "pd.DataFrame":
        """Give a row for each trial, or for each decoded shot of a run."""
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
    """These are the scores in a ``folder``. ``metrics`` is the content of its metrics.json.

    After `run`, ``pooled`` has the results of the viewers decoded together, and ``regions`` those of each region.
    """

    folder: Path
    metrics: dict[str, Any] = field(repr=False)
    pooled: "Results | None" = field(default=None, repr=False)
    regions: Mapping[str, "Results"] = field(default_factory=dict, repr=False)
    model: Callable[[], Fitted] | None = field(default=None, repr=False)

    @property
    def report(self) -> Path:
        """Give the path of the report's page."""
        return self.folder / "report.html"

    @cached_property
    def scores(self) -> "pd.DataFrame":
        """Give a row for each score of all subjects together, and then of each. `low` and `high` are its interval."""
        import pandas as pd

        rows = []
        for subject, summaries in by_subject(self.metrics).items():
            for score in (Score.among(summaries, key) for key in summaries):
                low, high = score.interval or (None, None)
                rows.append([subject, score.key, score.value, low, high, score.floor, score.p, str(score.verdict)])
        return pd.DataFrame(rows, columns=SCORE_COLUMNS).astype(dict.fromkeys(SCORE_COLUMNS[2:-1], float))

    @property
    def answer(self) -> str:
        """Give the report's sentences: the verdict on the first line, and then the findings and the limits."""
        scores = sort_scores(self.metrics["overall"], self.metrics["tested"])
        said = answer(self.metrics, scores, self.pooled.metrics["overall"] if self.pooled else None)
        return "\n".join([f"{said.headline}.", *said.findings, *said.limits])

    @cached_property
    def decoder(self) -> "Decoder":
        """Load the model. After cross-validation, this first fits one on all the data, which no score is of."""
        if self.model is None:
            raise UserError("`evaluate` has only predictions. Take the decoder from `fit`, or from `Decoder.load`.")
        return self.model().decoder
