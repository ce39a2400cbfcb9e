"""A frozen chat model that answers from soft tokens (MindShot section 3.3)."""

import copy
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, AutoTokenizer

from fmri_decode.errors import UserError
from fmri_decode.models.precision import full_precision
from fmri_decode.pretrained import hub

PLACEHOLDER = "<fMRI embedding>"
IGNORED = -100


class LanguageModel:
    """The dialogue is: ``system``; the user's ``instruction`` followed by the soft tokens; the answer.

    Training and decoding both go through `_prompt`. What precedes the soft tokens is the same for every shot,
    so it runs once and is reused as a cache.
    """

    def __init__(self, model: str, revision: str | None, system: str, instruction: str) -> None:
        self.tokenizer = hub.load(AutoTokenizer, model, revision)
        if not self.tokenizer.chat_template:
            raise UserError(f"{model} has no chat template. Name an instruction-tuned model.")
        messages = [{"role": "system", "content": system}] if system else []
        messages.append({"role": "user", "content": f"{instruction}{PLACEHOLDER}"})
        # Where a template has a thinking mode, switching it off adds an empty block to the prompt.
        text = self.tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
        before, _, after = text.rpartition(PLACEHOLDER)
        self.before, self.after = (
            self.tokenizer.encode(t, add_special_tokens=False) for t in (before, after)
        )
        self.end: int = self.tokenizer.eos_token_id
        self.network = hub.load_frozen(AutoModelForCausalLM, model, revision)
        self._embed = self.network.get_input_embeddings()
        self.width: int = self._embed.embedding_dim
        self.scale = float(self._embed.weight[:4096].std())
        self._opening: Any = None

    def answer(self, caption: str) -> list[int]:
        """A caption's tokens and the end token. Text that looks like a control token stays text."""
        return [
            *self.tokenizer.encode(caption, add_special_tokens=False, split_special_tokens=True),
            self.end,
        ]

    def loss(self, prefix: Tensor, answers: Sequence[Sequence[int]]) -> Tensor:
        """Eq. 2, as the mean over answer tokens, given (n, n_tokens, width) soft tokens."""
        labels = pad_sequence([torch.tensor(a) for a in answers], batch_first=True, padding_value=IGNORED)
        labels = labels.to(prefix.device)
        with self._precision(prefix):
            prompt, cache = self._prompt(prefix)
            # Padding follows every real token, so under causal attention it needs no mask.
            inputs = torch.cat([prompt, self._embed(labels[:, :-1].clamp(min=0))], dim=1)
            logits = self.network(inputs_embeds=inputs, cache=cache, logits_to_keep=labels.shape[1]).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())

    @torch.no_grad()
    def generate(self, prefix: Tensor, max_tokens: int) -> list[str]:
        """The greedy answer for each of (n, n_tokens, width) soft tokens."""
        answers: list[list[int]] = [[] for _ in prefix]
        open_rows = torch.arange(len(prefix), device=prefix.device)
        with self._precision(prefix):
            inputs, cache = self._prompt(prefix)
            for _ in range(max_tokens):
                tokens = (
                    self.network(inputs_embeds=inputs, cache=cache, logits_to_keep=1).logits[:, 0].argmax(1)
                )
                going = (tokens != self.end).nonzero()[:, 0]
                if not len(going):
                    break
                if len(going) < len(tokens):
                    cache.batch_select_indices(going)
                open_rows, tokens = open_rows[going], tokens[going]
                for row, token in zip(open_rows.tolist(), tokens.tolist(), strict=True):
                    answers[row].append(token)
                inputs = self._embed(tokens[:, None])
        return [" ".join(self.tokenizer.decode(a, skip_special_tokens=True).split()) for a in answers]

    def _prompt(self, prefix: Tensor) -> tuple[Tensor, Any]:
        """The prompt's embeddings from the soft tokens on, and a fresh cache of all that comes before them."""
        device = prefix.device
        if self._opening is None or self.network.device != device:
            # Validation may come first, and tensors made in inference mode could not be used in training.
            with torch.inference_mode(False), torch.no_grad():
                opening = torch.tensor([self.before], device=device)
                self._opening = self.network.to(device)(opening, use_cache=True, logits_to_keep=1).cache
        cache = copy.deepcopy(self._opening)
        cache.batch_repeat_interleave(len(prefix))
        after = self._embed(torch.tensor(self.after, dtype=torch.long, device=device))
        return torch.cat([prefix.to(after.dtype), after.expand(len(prefix), -1, -1)], dim=1), cache

    @staticmethod
    def _precision(like: Tensor) -> AbstractContextManager:
        # bf16 is emulated on most CPUs, at a cost that makes a language model unusable.
        return full_precision(like) if like.is_cpu else nullcontext()
