"""Run a frozen chat model that answers from soft tokens (MindShot section 3.3)."""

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
    """This is a frozen chat model that writes a caption from soft tokens, which are vectors in place of words.

    The dialogue is: ``system``; the user's ``instruction`` followed by the soft tokens; the answer.

    Training and decoding both go through `_prompt`. What precedes the soft tokens is the same for every shot,
    so it runs once and is reused as a cache, unless adapters change it at every step.

    With ``every_layer``, a soft token is a key and a value for each attention layer in place of an input embedding,
    as in prefix tuning. The answer attends to it directly, so the cache holds all the prompt but its last token.

    Attributes:
        width: The number of values in a soft token.
        scale: The spread that those values should start near.
    """

    def __init__(
        self,
        model: str,
        revision: str | None,
        system: str,
        instruction: str,
        lora_rank: int = 0,
        every_layer: bool = False,
    ) -> None:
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
        self.every_layer = every_layer
        if every_layer:
            *self.before, last = self.before + self.after
            self.after, self._spreads = [last], self._key_value_spreads()
            self.width, self.scale = self._spreads.numel(), 1.0
        self.lora = add_lora(self.network, lora_rank, ["attn", "attention"])
        self._cached: list[int] = [] if lora_rank else self.before
        self._opening: Any = None

    def answer(self, caption: str) -> list[int]:
        """Give a caption's tokens and the end token. Text that looks like a control token stays text."""
        return [*self.tokenizer.encode(caption, add_special_tokens=False, split_special_tokens=True), self.end]

    def loss(self, prefix: Tensor, answers: Sequence[Sequence[int]]) -> Tensor:
        """Give the answers' cross-entropy after (n, n_tokens, width) soft tokens (MindShot's Eq. 2).

        It is the mean over all answer tokens of -log p(token

        prompt, soft tokens, the answer's earlier tokens).
        """
        with self._precision(prefix):
            total = sum(
                self._packed_loss(prefix[start : start + SHOTS_PER_ROW], answers[start : start + SHOTS_PER_ROW])
                for start in range(0, len(answers), SHOTS_PER_ROW)
            )
        return total / torch.tensor(sum(map(len, answers)))

    def _packed_loss(self, prefix: Tensor, answers: Sequence[Sequence[int]]) -> Tensor:
        """Sum the loss of dialogues laid end to end in one row, which spends nothing on padding."""
        prompts, cache = self._prompt(prefix), copy.deepcopy(self._opening)
        device, n_opening = prompts.device, len(self._cached)
        tokens = [torch.tensor(answer, device=device) for answer in answers]
        parts = [torch.cat([prompt, self._embed(t[:-1])]) for prompt, t in zip(prompts, tokens, strict=True)]
        position = torch.cat([torch.arange(len(part), device=device) for part in parts])
        dialogue = (position == 0).cumsum(0)
        # Each token sees the opening and the earlier tokens of its own dialogue.
        is_masked = (dialogue[:, None] != dialogue) | (position[:, None] < position)
        if self.every_layer:
            self._add_to_cache(prefix.flatten(0, 1)[None], cache)
            soft_dialogue = dialogue.unique().repeat_interleave(prefix.shape[1])
            is_masked = torch.cat([dialogue[:, None] != soft_dialogue, is_masked], dim=1)
        mask = torch.zeros(len(position), n_opening + is_masked.shape[1], device=device)
        mask[:, n_opening:].masked_fill_(is_masked, -torch.inf)
        logits = self.network(
            inputs_embeds=torch.cat(parts)[None],
            attention_mask=mask[None, None],
            position_ids=n_opening + position[None],
            cache=cache,
            logits_to_keep=(position >= prompts.shape[1] - 1).nonzero()[:, 0],
        ).logits[0]
        return torch.nn.functional.cross_entropy(logits.float(), torch.cat(tokens), reduction="sum")

    @torch.no_grad()
    def generate(self, prefix: Tensor, max_tokens: int) -> list[str]:
        """Write the greedy answer for each row of (n, n_tokens, width) soft tokens."""
        answers: list[list[int]] = [[] for _ in prefix]
        open_rows = torch.arange(len(prefix), device=prefix.device)
        with self._precision(prefix):
            inputs, cache = self._prompt(prefix), copy.deepcopy(self._opening)
            cache.batch_repeat_interleave(len(prefix))
            if self.every_layer:
                self._add_to_cache(prefix, cache)
            # Counted here, because soft tokens in the cache have no position.
            positions = len(self._cached) + torch.arange(inputs.shape[1], device=prefix.device)[None]
            for _ in range(max_tokens):
                output = self.network(inputs_embeds=inputs, position_ids=positions, cache=cache, logits_to_keep=1)
                tokens = output.logits[:, 0].argmax(1)
                unfinished = (tokens != self.end).nonzero()[:, 0]
                if not len(unfinished):
                    break
                if len(unfinished) < len(tokens):
                    cache.batch_select_indices(unfinished)
                open_rows, tokens = open_rows[unfinished], tokens[unfinished]
                for row, token in zip(open_rows.tolist(), tokens.tolist(), strict=True):
                    answers[row].append(token)
                inputs, positions = self._embed(tokens[:, None]), positions[:, -1:] + 1
        return [" ".join(self.tokenizer.decode(a, skip_special_tokens=True).split()) for a in answers]

    def _prompt(self, prefix: Tensor) -> Tensor:
        """Give the prompt's embeddings from where the cache `_opening` ends."""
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
        return torch.cat([before, after] if self.every_layer else [before, prefix.to(after.dtype), after], dim=1)

    @torch.no_grad()
    def _key_value_spreads(self) -> Tensor:
        """Measure each layer's keys and values on the prompt, as (n_layers, 2, n_heads, head width) spreads."""
        cache = DynamicCache(config=self.network.config)
        self.network(torch.tensor([self.before]), cache=cache, logits_to_keep=1)
        states = torch.stack([torch.cat([layer.keys, layer.values]) for layer in cache.layers])
        return states.std(dim=(2, 3, 4), keepdim=True).expand_as(states)[:, :, :, 0]

    def _add_to_cache(self, prefix: Tensor, cache: DynamicCache) -> None:
        """Append (n_rows, n_tokens, width) soft tokens to the keys and values of every layer."""
        states = prefix.unflatten(2, self._spreads.shape) * self._spreads.to(prefix.device)
        by_layer = states.to(self._embed.weight.dtype).permute(2, 3, 0, 4, 1, 5)
        for layer, (keys, values) in enumerate(by_layer):
            cache.update(keys, values, layer)

    def _precision(self, like: Tensor) -> AbstractContextManager:
        if self._embed.weight.dtype == torch.bfloat16:  # a split is summarised outside of Lightning's autocast
            return torch.autocast(like.device.type, torch.bfloat16)
        # bf16 is emulated on most CPUs, at a cost that makes a language model unusable.
        return full_precision(like) if like.is_cpu else nullcontext()
