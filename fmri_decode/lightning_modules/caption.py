"""Caption keyframes through a frozen language model (MindShot section 3.3)."""

import itertools
import math
import random
from collections.abc import Sequence

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from fmri_decode.batch import Batch, DataInfo, Features, Labels
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.distributed.whole_batch import gather, gather_means
from fmri_decode.io.text import word_f1
from fmri_decode.lightning_modules.task import Columns, MissingData, Task
from fmri_decode.models.encoders import Encoder, Probability
from fmri_decode.models.mappers import PrefixMapper, TokenProjector
from fmri_decode.predictions import DecodedShot
from fmri_decode.pretrained.llm import LanguageModel
from fmri_decode.store import BLANK

SHOTS_PER_PASS = 64
N_EXAMPLES = 12
MAX_BUDGET_GROWTH = 4


class CaptionTask(Task):
    """Map each shot to soft tokens, from which a frozen language model writes its caption (MindShot eq. 2).

    A blank shot is trained to an empty answer, which no caption can be mistaken for.

    Args:
        model: An instruction-tuned causal language model, by hub name or folder.
        revision: Its hub commit. A fit records the one that it used.
        system: The system message.
        instruction: The user's words before the soft tokens.
        n_tokens: Soft tokens per shot. With null, each of the encoder's tokens for the shot is projected to one.
        every_layer: Whether a soft token is a key and a value for each of the LLM's layers (prefix tuning), which
            learns from far fewer captions. Otherwise it is an input embedding, as in the paper.
        hidden: Width between the mapper's two layers.
        dropout: Dropout on the mapper's input.
        tokens_per_step: Bounds time and memory whatever the captions' length: each step sends only about
            this many tokens through the LLM, drawing shots in proportion to their scans. Null sends all.
        steps_per_pass: Raises `tokens_per_step`, at most fourfold, until this many steps send as many tokens as
            the distinct training captions have. Few captions then cost little, and many are still all read.
        lora_rank: Rank of the adapters on the LLM's attention. With 0 it stays as it is, as in the paper.
    """

    loss_names = ("nll",)
    gathers = True
    tokens_per_pass: Tensor

    def __init__(
        self,
        info: DataInfo,
        encoder: Encoder,
        *,
        model: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
        revision: str | None = None,
        system: str = "You describe what a person is looking at.",
        instruction: str = "Describe this image ",
        n_tokens: PositiveInt | None = 4,
        every_layer: bool = False,
        hidden: PositiveInt = 512,
        dropout: Probability = 0.0,
        tokens_per_step: PositiveInt | None = None,
        steps_per_pass: PositiveInt | None = None,
        lora_rank: NonNegativeInt = 0,
    ) -> None:
        super().__init__()
        if info.longest_caption is None:
            raise MissingData("the training data has no captions")
        self.llm = LanguageModel(model, revision, system, instruction, lora_rank, every_layer)
        self.lora = self.llm.lora
        n_inputs, width = encoder.shot_shape
        self.mapper = (
            PrefixMapper(n_inputs * width, hidden, n_tokens, self.llm.width, self.llm.scale, dropout)
            if n_tokens
            else TokenProjector(width, self.llm.width, self.llm.scale, dropout)
        )
        self.tokens_per_step, self.steps_per_pass = tokens_per_step, steps_per_pass
        # Saved, because a resumed fit does not prepare again.
        self.register_buffer("tokens_per_pass", torch.zeros(()), persistent=steps_per_pass is not None)
        self._prompt_tokens = (n_tokens or n_inputs) + len(self.llm.after)
        # Room for a caption somewhat longer than any in training, but not for an untrained model to ramble.
        self._max_tokens = 3 * len(self.llm.answer(info.longest_caption)) // 2 + 4

    def prepare(self, data: StoreDataModule) -> None:
        if self.steps_per_pass:
            shown = (data.store.stimuli[index] for index in data.store.shown("train", data.kind) if index != BLANK)
            captions = {caption for stimulus in shown for caption in stimulus.captions}
            self.tokens_per_pass.fill_(sum(self._n_tokens(len(self.llm.answer(caption))) for caption in captions))

    @property
    def token_budget(self) -> float:
        """Give the number of tokens after which a step takes no further shot."""
        if not (self.tokens_per_step and self.steps_per_pass):
            return self.tokens_per_step or math.inf
        needed = int(self.tokens_per_pass) / self.steps_per_pass
        return min(max(needed, self.tokens_per_step), MAX_BUDGET_GROWTH * self.tokens_per_step)

    def losses(self, features: Features, batch: Batch, labels: Labels) -> dict[str, Tensor]:
        answers = {shot: self.llm.answer(caption) for shot, caption in _captioned(labels).items()}
        seeds, lengths = batch.seeds_of(labels.shot_lengths).tolist(), labels.shot_lengths.tolist()
        # Sorting by an exponential draw over the length takes shots in proportion to their scans.
        keys = {shot: random.Random(seeds[shot]).expovariate(lengths[shot]) for shot in answers}
        last_key = self._last_key_in_budget(gather([(keys[shot], len(answer)) for shot, answer in answers.items()]))
        chosen = sorted((shot for shot in answers if keys[shot] <= last_key), key=keys.__getitem__)
        if not chosen:
            return gather_means({}, 0)
        chosen_answers = [answers[shot] for shot in chosen]
        nll = self.llm.loss(self.mapper(features.shots(labels.shot_lengths)[chosen]), chosen_answers)
        return gather_means({"nll": nll}, sum(map(len, chosen_answers)))

    def decode(self, features: Features, batch: Batch, shot_lengths: Tensor, shots: list[DecodedShot]) -> None:
        for shot, caption in zip(shots, self._write(self.mapper(features.shots(shot_lengths))), strict=True):
            shot.caption = caption
            shot.notes.pop("caption_origin", None)
            shot.notes.pop("word_support", None)

    def observe(self, features: Features, batch: Batch, labels: Labels) -> Columns:
        known = _captioned(labels)
        if not known:
            return {}
        # Held until the end of the split, so that short runs share passes through the LLM.
        return {"true": list(known.values()), "prefixes": self.mapper(features.shots(labels.shot_lengths)[list(known)])}

    def finish_observing(self, batches: list[Columns]) -> None:
        if captioned := [columns for columns in batches if columns]:
            captions = iter(self._write(torch.cat([columns.pop("prefixes") for columns in captioned])))
            for columns in captioned:
                columns["decoded"] = list(itertools.islice(captions, len(columns["true"])))

    def summarise(self, columns: Columns) -> dict[str, float]:
        return caption_metrics(columns)

    def examples(self, columns: Columns) -> Sequence[tuple[str, str]]:
        return list(zip(columns["true"], columns["decoded"], strict=True))[:N_EXAMPLES]

    def _last_key_in_budget(self, offered: list[tuple[float, int]]) -> float:
        """Take the whole batch's (key, answer length) in the keys' order, until they fill `token_budget`."""
        n_tokens, budget = 0, self.token_budget
        for key, answer_length in sorted(offered):
            n_tokens += self._n_tokens(answer_length)
            if n_tokens >= budget:
                return key
        return math.inf

    def _n_tokens(self, answer_length: int) -> int:
        """Count a dialogue's tokens after the shared opening. The answer's end token is only predicted."""
        return self._prompt_tokens + answer_length - 1

    def _write(self, prefixes: Tensor) -> list[str]:
        passes = (group.to(self.device) for group in prefixes.split(SHOTS_PER_PASS))
        return [caption for group in passes for caption in self.llm.generate(group, self._max_tokens)]


def caption_metrics(columns: Columns) -> dict[str, float]:
    """Give the mean word F1 of the ``decoded`` and ``true`` columns, and the share that match in every word."""
    overlaps = torch.tensor([word_f1(*pair) for pair in zip(columns["decoded"], columns["true"], strict=True)])
    mean = overlaps.mean().item()
    return {"score": mean, "word_f1": mean, "exact": (overlaps == 1).float().mean().item()}


def _captioned(labels: Labels) -> dict[int, str]:
    return {shot: caption for shot, caption in enumerate(labels.captions) if caption is not None}
