"""A frozen chat model that answers from soft tokens (MindShot section 3.3)."""

import copy
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from fmri_decode.errors import UserError
from fmri_decode.models.precision import full_precision, place_frozen
from fmri_decode.pretrained import hub
from fmri_decode.pretrained.lora import add_lora

PLACEHOLDER = "<fMRI embedding>"
# Attention within a packed row grows with its square.
SHOTS_PER_ROW = 16


class LanguageModel:
    """The dialogue is: ``system``; the user's ``instruction`` followed by the soft tokens; the answer.

    Training and decoding both go through `_prompt`. What precedes the soft tokens is the same for every shot,
    so it runs once and is reused as a cache, unless adapters change it at every step.
    """

    def __init__(self, model: str, revision: str | None, system: str, instruction: str, lora_rank: int = 0) -> None:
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
        self.before, self.after = (self.tokenizer.encode(t, add_special_tokens=False) for t in (before, after))
        self.end: int = self.tokenizer.eos_token_id
        self.network = hub.load_frozen(AutoModelForCausalLM, model, revision)
        self._embed = self.network.get_input_embeddings()
        self.width: int = self._embed.embedding_dim
        self.scale = float(self._embed.weight[:4096].std())
        self.lora = add_lora(self.network, lora_rank, ["attn", "attention"])
        self._cached: list[int] = [] if lora_rank else self.before
        self._opening: Any = None

    def answer(self, caption: str) -> list[int]:
        """A caption's tokens and the end token. Text that looks like a control token stays text."""
        return [*self.tokenizer.encode(caption, add_special_tokens=False, split_special_tokens=True), self.end]

    def loss(self, prefix: Tensor, answers: Sequence[Sequence[int]]) -> Tensor:
        """Eq. 2, as the mean over answer tokens, given (n, n_tokens, width) soft tokens."""
        with self._precision(prefix):
            prompts = self._prompt(prefix)
            total = sum(
                self._packed_loss(prompts[start : start + SHOTS_PER_ROW], answers[start : start + SHOTS_PER_ROW])
                for start in range(0, len(answers), SHOTS_PER_ROW)
            )
        return total / torch.tensor(sum(map(len, answers)))

    def _packed_loss(self, prompts: Tensor, answers: Sequence[Sequence[int]]) -> Tensor:
        """The summed loss of dialogues laid end to end in one row, which spends nothing on padding."""
        device, n_opening = prompts.device, len(self._cached)
        tokens = [torch.tensor(answer, device=device) for answer in answers]
        parts = [torch.cat([prompt, self._embed(t[:-1])]) for prompt, t in zip(prompts, tokens, strict=True)]
        position = torch.cat([torch.arange(len(part), device=device) for part in parts])
        dialogue = (position == 0).cumsum(0)
        # Each token sees the opening and the earlier tokens of its own dialogue.
        hidden = (dialogue[:, None] != dialogue) | (position[:, None] < position)
        mask = torch.zeros(len(position), n_opening + len(position), device=device)
        mask[:, n_opening:].masked_fill_(hidden, -torch.inf)
        logits = self.network(
            inputs_embeds=torch.cat(parts)[None],
            attention_mask=mask[None, None],
            position_ids=n_opening + position[None],
            cache=copy.deepcopy(self._opening),
            logits_to_keep=(position >= prompts.shape[1] - 1).nonzero()[:, 0],
        ).logits[0]
        return torch.nn.functional.cross_entropy(logits.float(), torch.cat(tokens), reduction="sum")

    @torch.no_grad()
    def generate(self, prefix: Tensor, max_tokens: int) -> list[str]:
        """The greedy answer for each of (n, n_tokens, width) soft tokens."""
        answers: list[list[int]] = [[] for _ in prefix]
        open_rows = torch.arange(len(prefix), device=prefix.device)
        with self._precision(prefix):
            inputs, cache = self._prompt(prefix), copy.deepcopy(self._opening)
            cache.batch_repeat_interleave(len(prefix))
            for _ in range(max_tokens):
                tokens = self.network(inputs_embeds=inputs, cache=cache, logits_to_keep=1).logits[:, 0].argmax(1)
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

    def _prompt(self, prefix: Tensor) -> Tensor:
        """The prompt's embeddings from where the cache `_opening` ends."""
        device = prefix.device
        if self._opening is None or self._embed.weight.device != device:
            # Validation may come first, and tensors made in inference mode could not be used in training.
            with torch.inference_mode(False), torch.no_grad():
                place_frozen(self.network, device)
                self._opening = DynamicCache(config=self.network.config)
                if self._cached:
                    self.network(torch.tensor([self._cached], device=device), cache=self._opening, logits_to_keep=1)
        before, after = (
            self._embed(torch.tensor(ids, dtype=torch.long, device=device)).expand(len(prefix), -1, -1)
            for ids in (self.before[len(self._cached) :], self.after)
        )
        return torch.cat([before, prefix.to(after.dtype), after], dim=1)

    def _precision(self, like: Tensor) -> AbstractContextManager:
        if self._embed.weight.dtype == torch.bfloat16:  # a split is summarised outside of Lightning's autocast
            return torch.autocast(like.device.type, torch.bfloat16)
        # bf16 is emulated on most CPUs, at a cost that makes a language model unusable.
        return full_precision(like) if like.is_cpu else nullcontext()
