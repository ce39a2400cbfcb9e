"""Ask a frozen vision-language model about pictures."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModelForImageTextToText, AutoProcessor, AutoTokenizer

from fmri_decode.errors import UserError
from fmri_decode.models.precision import gpu_has_bf16
from fmri_decode.pretrained import hub


class VisionLanguageModel:
    """This answers questions about pictures greedily, on a GPU if there is one."""

    def __init__(self, model: str, revision: str | None, local_rank: int = 0) -> None:
        self._name, self._revision = model, revision
        self._processor = hub.load(AutoProcessor, model, revision)
        if has_gpu := torch.cuda.is_available():
            torch.cuda.set_device(local_rank % torch.cuda.device_count())
        # Loaded in its type, since a cast afterwards would also round the rotary frequencies.
        dtype = torch.bfloat16 if has_gpu and gpu_has_bf16() else torch.float32
        self._network = hub.load_frozen(AutoModelForImageTextToText, model, revision, dtype)
        self._network.to("cuda" if has_gpu else "cpu")

    def caption(self, pictures: Sequence[Image.Image], question: str, max_tokens: int) -> list[str]:
        """Write a caption for each picture.

        A chat model is asked ``question``. A plain captioner, such as BLIP-2, is given the picture alone.
        """
        if getattr(self._processor, "chat_template", None):
            return self.chat(pictures, [[question]] * len(pictures), max_tokens)
        image_processor, tokenizer = self._parts
        pixels = image_processor(list(pictures), return_tensors="pt").to(self._network.device, self._network.dtype)
        return _decoded(tokenizer, self._network.generate(**pixels, max_new_tokens=max_tokens, do_sample=False))

    @cached_property
    def _parts(self) -> list[Any]:
        return [hub.load(loader, self._name, self._revision) for loader in (AutoImageProcessor, AutoTokenizer)]

    def chat(self, pictures: Sequence[Image.Image], dialogues: Sequence[Sequence[str]], max_tokens: int) -> list[str]:
        """Give the next answer in each dialogue.

        Turns alternate from the user's, whose first comes with the picture.
        """
        if not getattr(self._processor, "chat_template", None):
            raise UserError(f"{self._name} has no chat template. Name an instruction-tuned vision-language model.")
        prompts = [
            self._processor.apply_chat_template(self._messages(turns), add_generation_prompt=True)
            for turns in dialogues
        ]
        inputs = self._processor(
            images=[[picture] for picture in pictures],
            text=prompts,
            padding=True,
            padding_side="left",
            return_tensors="pt",
        )
        return self._generate(inputs, max_tokens)

    def _messages(self, turns: Sequence[str]) -> list[dict[str, Any]]:
        messages: list[dict[str, Any]] = []
        for index, text in enumerate(turns):
            # The processor would take a control token in a caption for the real thing.
            for token in self._processor.tokenizer.get_added_vocab():
                text = text.replace(token, " ") if token.startswith("<") else text
            picture = [{"type": "image"}] if index == 0 else []
            content = [*picture, {"type": "text", "text": text}]
            messages.append({"role": "assistant" if index % 2 else "user", "content": content})
        return messages

    @torch.no_grad()
    def _generate(self, inputs: Any, max_tokens: int) -> list[str]:
        inputs = inputs.to(self._network.device, self._network.dtype)
        tokens = self._network.generate(**inputs, max_new_tokens=max_tokens, do_sample=False)
        return _decoded(self._processor, tokens[:, inputs["input_ids"].shape[1] :])


def _decoded(tokenizer: Any, tokens: torch.Tensor) -> list[str]:
    return [" ".join(answer.split()) for answer in tokenizer.batch_decode(tokens, skip_special_tokens=True)]
