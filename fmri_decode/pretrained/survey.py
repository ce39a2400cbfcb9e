"""Ask after every pretrained model that a fit and its renderer need."""

from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from fmri_decode.errors import UserError
from fmri_decode.io.memory import size
from fmri_decode.pretrained import availability
from fmri_decode.pretrained.declarations import PretrainedModel, merged, rendering_models, training_models


class ModelSurvey:
    """It holds, for each model of the completed model ``config``, the bytes to download or why it cannot be had."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        training = training_models(config)
        self._models = merged([*training, *rendering_models(config)])
        asked = list({*training, *self._models})
        # Behind a firewall each request waits for its timeout, so all wait together.
        with ThreadPoolExecutor(len(asked) or 1) as pool:
            answers = dict(zip(asked, pool.map(_ask, asked), strict=True))
        self._causes = [answer for model in self._models if isinstance(answer := answers[model], str)]
        self.can_train = not any(isinstance(answers[model], str) for model in training)
        self.downloads: Counter[Path] = Counter()
        """The bytes to download, by the cache that they go into."""
        for model in self._models:
            if isinstance(answer := answers[model], int) and answer:
                self.downloads[availability.cache_of(model)] += answer

    def check(self) -> str:
        if self._causes:
            alternative = ", or pass --model.renderer none" if self.can_train else ""
            raise UserError(
                f"{'; '.join(self._causes)}. Check the names, and run `decode-cli fetch` with the same --config and "
                f"--model options where there is internet{alternative}."
            )
        if not self._models:
            return "none is needed"
        names = ", ".join(Path(model.name).name for model in self._models)
        return f"{names}: " + (f"{size(self.downloads.total())} to download" if self.downloads else "on this machine")


def _ask(model: PretrainedModel) -> int | str:
    try:
        return availability.bytes_to_download(model)
    except (UserError, OSError, ValueError) as error:
        return str(error)
