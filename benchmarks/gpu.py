"""The paper presets at full size, with random weights and no download: python benchmarks/gpu.py [PRESET ...]

On a GPU it measures speed and memory in bf16. Without one it counts the memory, by following the same layers
through a step on tensors that have shapes and no values.
"""

import argparse
import functools
import time
import weakref
from types import SimpleNamespace
from unittest import mock

import torch
import transformers
from common import stepper
from lightning.pytorch.utilities import move_data_to_device
from speed_steps import NSD_VOXELS, random_batch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fmri_decode.batch import DataInfo
from fmri_decode.configs import read_config
from fmri_decode.lightning_modules.multitask import MultiTask
from fmri_decode.models import losses
from fmri_decode.models.precision import place_frozen
from fmri_decode.pretrained import hub

TARGET_GB = {"synmind-semantic": 24, "mindshot": 24, "synmind": 80}
SHAPES = {"prompt": (77, 768), "vae": (4, 64, 64), "bigg": (256, 1664), "convnext": (49, 3072)}
SHAPES |= {"text": (1024,), "image": (1024,), "video_latent": (4, 6, 40, 72)}
FLAT_MAP_PIXELS, CAPTION_TOKENS = 31_198, 20
QWEN3 = {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28, "num_attention_heads": 16}


def random_network(loader, model, revision, **options):
    """At the sizes of Qwen3-0.6B, and of ModelScope's UNet, which are that class's defaults."""
    if "Qwen" not in model:
        return loader().eval().requires_grad_(False)
    config = transformers.Qwen3Config(**QWEN3, num_key_value_heads=8, tie_word_embeddings=True)
    return transformers.Qwen3ForCausalLM(config).eval().requires_grad_(False)


def stand_in(loader, model, revision, **options):
    """A default noise schedule, or a tokeniser that makes `CAPTION_TOKENS` of any text."""
    if "Qwen" not in model:
        return loader()
    return SimpleNamespace(
        chat_template=True,
        eos_token_id=0,
        apply_chat_template=lambda messages, **_: f"{messages[-1]['content']}.",
        encode=lambda text, **_: [1] * (5 if text == "." else CAPTION_TOKENS),
    )


def build(preset: str, **options) -> tuple[MultiTask, object]:
    config = read_config(preset)
    shapes, is_video = {name: SHAPES[name] for name in config["model"]["targets"]}, preset == "mindshot"
    n_voxels, maps = FLAT_MAP_PIXELS if is_video else NSD_VOXELS, {"1": ((256, 256), torch.arange(FLAT_MAP_PIXELS))}
    info = DataInfo("runs" if is_video else "trials", {"1": n_voxels}, 5, shapes, "a", [*map(str, range(80))], maps)
    with mock.patch.multiple(hub, pinned=lambda spec: spec, load_frozen=random_network, load=stand_in):
        model = MultiTask(**config["model"], **options)
        model.build(info)
    return model, random_batch(config["data"]["batch_size"], n_voxels, shapes, (2, 3) if is_video else (1,))


def seconds_per_call(work, device: torch.device, repeats: int) -> float:
    for _ in range(min(3, repeats)):  # compiling, and the optimiser's first state
        work()
    torch.get_device_module(device).synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    torch.get_device_module(device).synchronize()
    return (time.perf_counter() - start) / repeats


def measure(preset: str, device: torch.device, compiled: bool, repeats: int) -> None:
    bf16, cuda = torch.autocast(device.type, torch.bfloat16), device.type == "cuda"
    square = torch.randn([8192 if cuda else 2048] * 2, device=device, dtype=torch.bfloat16)
    peak_rate = 2 * len(square) ** 3 / seconds_per_call(lambda: square @ square, device, 20)
    model, batch = build(preset, compile_blocks=compiled)
    model, batch = model.to(device), move_data_to_device(batch, device)
    if cuda:
        torch.cuda.reset_peak_memory_stats()
    seconds = seconds_per_call(functools.partial(stepper(model), batch, bf16), device, repeats)
    memory = f"{torch.cuda.max_memory_allocated() / 1e9:.1f} GB" if cuda else "not measured"
    print(f"{preset}: {len(batch.scans) / seconds:.1f} samples/s, peak {memory} (target {TARGET_GB[preset]} GB)")
    if vit := getattr(model.encoder, "vit", None):
        maps = torch.randn(sum(batch.lengths), 1, 256, 256, device=device)
        n_tokens, width = model.encoder.n_tokens, model.encoder.width
        # Two operations a product, and twice the forward pass again for the backward one.
        operations = 6 * len(maps) * n_tokens * len(vit.blocks) * (12 * width**2 + 2 * n_tokens * width)
        seconds = seconds_per_call(lambda: bf16(vit)(maps, False).sum().backward(), device, repeats)
        print(f"  ViT-L: {operations / seconds / peak_rate:.0%} of {peak_rate / 1e12:.0f} TFLOP/s (target 45%)")


class PeakBytes(TorchDispatchMode):
    """The most that the tensors made inside it hold at once."""

    def __init__(self, existing) -> None:
        super().__init__()
        self.now = self.peak = 0
        self._seen = weakref.WeakSet(tensor.untyped_storage() for tensor in existing)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        for storage in (leaf.untyped_storage() for leaf in tree_leaves(result) if torch.is_tensor(leaf)):
            if storage not in self._seen:
                self._seen.add(storage)
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return result

    def _add(self, n_bytes: int) -> None:
        self.now += n_bytes
        self.peak = max(self.peak, self.now)


def shapes_only_loss(model: MultiTask, batch) -> torch.Tensor:
    """The layers of `training_step`, without its choices by value. The LSTM, which holds a few MB, is left out."""
    features, tasks = model.encoder(batch.scans, batch.subjects), model.named_tasks()
    targets = {name: target.values for name, target in batch.labels.targets.items()}
    if "caption" in tasks:
        shots, llm = model.encoder._shots(features.tokens, batch.labels.shot_lengths), tasks["caption"].llm
        prefixes = tasks["caption"].mapper(shots)
        tokens = torch.nn.functional.pad(prefixes, (0, 0, 0, len(llm.after) + CAPTION_TOKENS))
        logits = llm.network(inputs_embeds=tokens.bfloat16(), logits_to_keep=CAPTION_TOKENS + 1, use_cache=False).logits
        total = torch.nn.functional.cross_entropy(
            logits.flatten(0, 1).float(), torch.zeros(logits.shape[:2].numel()).long()
        )
        for shot, latents in zip(shots.split(1), targets["video_latent"].split(1), strict=True):
            unet, options = tasks["noise"].generator.unet, {"return_dict": False, "use_reentrant": False}
            total = (
                total
                + torch.utils.checkpoint.checkpoint(unet, latents, torch.ones(1), shot, **options)[0].float().mean()
            )
        return total
    steps, semantic = torch.ones(len(batch.scans)), tasks["semantic"]
    tokens = semantic.mean(semantic.mlp(features.pooled))
    total = losses.soft_clip(tokens, targets["prompt"], 1) + semantic.prior(tokens, targets["prompt"] + 1, steps).mean()
    if visual := tasks.get("visual"):
        hidden, stem = visual._trunk(features.pooled)
        total = total + visual.prior(visual.token_mean(visual.token_head(hidden)), targets["bigg"] + 1, steps).mean()
        total = (
            total
            + visual._picture(hidden, stem).mean()
            + losses.soft_clip(visual.projector(stem), targets["convnext"], 1)
        )
    return total


def count(preset: str) -> None:
    with (
        FakeTensorMode(allow_non_fake_inputs=True),
        mock.patch("torch.nn.functional.scaled_dot_product_attention", lambda q, k, v, *_, **__: _Kept.apply(q, k, v)),
        mock.patch("torch.nn.Module.to", lambda module, *_: module),
        mock.patch("transformers.masking_utils.find_packed_sequence_indices", lambda _: None),
        mock.patch("torch.Tensor.__float__", lambda _: 1.0),
        mock.patch("fmri_decode.models.onednn.AVAILABLE", False),
        torch.autocast("cpu", torch.bfloat16),
    ):
        model, batch = build(preset)
        frozen = (
            [model.tasks["caption"].llm.network, model.tasks["noise"].generator.unet] if preset == "mindshot" else []
        )
        n_frozen = sum(p.numel() for network in frozen for p in place_frozen(network, torch.device("cpu")).parameters())
        n_trained = sum(parameter.numel() for parameter in model.parameters())
        with PeakBytes(p for network in (model, *frozen) for p in network.parameters()) as step:
            shapes_only_loss(model, batch).backward()
    fixed = 12 * n_trained + 2 * n_frozen
    print(
        f"{preset}, NOT MEASURED: {n_trained / 1e6:.0f} M trained and {n_frozen / 1e6:.0f} M frozen weights; "
        f"{fixed / 1e9:.1f} GB of weights and moments + {step.peak / 1e9:.1f} GB of activations and gradients = "
        f"{(fixed + step.peak) / 1e9:.1f} GB (target {TARGET_GB[preset]} GB)"
    )


class _Kept(torch.autograd.Function):
    """Stands in for fused attention, which keeps its inputs and its output, and no matrix of weights."""

    @staticmethod
    def forward(context, query, key, value):
        context.save_for_backward(query, key, value, output := torch.empty_like(query, dtype=torch.bfloat16))
        return output

    @staticmethod
    def backward(context, gradient):
        return tuple(torch.empty(part.shape, dtype=part.dtype) for part in context.saved_tensors[:3])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=list(TARGET_GB))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else None)
    parser.add_argument("--no_compile", action="store_true")
    parser.add_argument("--repeats", type=int, default=10)
    given = parser.parse_args()
    for name in given.presets:
        measure(name, torch.device(given.device), not given.no_compile, given.repeats) if given.device else count(name)
