"""Training and decoding steps, each beside a plain version on torch's and transformers' defaults."""

import copy
import math
import random
from pathlib import Path

import torch
import transformers
from common import race, stepper
from torch import nn
from torch.nn import functional

from fmri_decode.batch import Batch, DataInfo, Labels, Target, shot_means
from fmri_decode.configs import read_config
from fmri_decode.lightning_modules.multitask import MultiTask
from fmri_decode.models import losses, onednn
from fmri_decode.pretrained.llm import LanguageModel

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SENTENCE = "a man in a red coat walks his small dog along the river past two boats and an old stone bridge"
NSD_VOXELS = 15_724


def plain_layers(module: nn.Module) -> nn.Module:
    for layer in module.modules():
        if isinstance(layer, onednn.OneDnnLinear):
            layer.__class__ = nn.Linear
    return module


def language_models() -> tuple[LanguageModel, nn.Module]:
    plain = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32).requires_grad_(False)
    return LanguageModel(SMOL, None, "You describe what a person is looking at.", "Describe this image "), plain


def dialogue(llm: LanguageModel, network: nn.Module, prefix: torch.Tensor, answer: list[int]) -> torch.Tensor:
    embed = network.get_input_embeddings()
    return torch.cat([embed(torch.tensor(llm.before)), prefix, embed(torch.tensor(llm.after + answer))])


def plain_caption_loss(llm: LanguageModel, network: nn.Module, prefixes: torch.Tensor, answers: list) -> torch.Tensor:
    """`labels=` on whole, padded dialogues."""
    rows = [dialogue(llm, network, prefix, answer) for prefix, answer in zip(prefixes, answers, strict=True)]
    labels = [torch.tensor([-100] * (len(row) - len(a)) + a) for row, a in zip(rows, answers, strict=True)]
    pad = nn.utils.rnn.pad_sequence
    mask = pad([torch.ones(len(row)) for row in rows], batch_first=True)
    return network(inputs_embeds=pad(rows, True), attention_mask=mask, labels=pad(labels, True, -100)).loss


def caption_step(_: Path) -> None:
    llm, network = language_models()
    rng = random.Random(0)
    answers = [llm.answer(" ".join(SENTENCE.split()[: rng.randint(6, 16)])) for _ in range(16)]
    prefixes = (llm.scale * torch.randn(16, 4, llm.width)).requires_grad_()

    def plain() -> torch.Tensor:
        return torch.autograd.grad(plain_caption_loss(llm, network, prefixes, answers), prefixes)[0]

    def ours() -> torch.Tensor:
        return torch.autograd.grad(llm.loss(prefixes, answers), prefixes)[0]

    torch.testing.assert_close(ours(), plain(), atol=1e-4, rtol=1e-2)
    race("caption step, 16 captions of 6 to 16 words", plain, ours, 2)


def caption_decoding(_: Path) -> None:
    llm, network = language_models()
    prefixes = llm.scale * torch.randn(64, 4, llm.width, generator=torch.Generator().manual_seed(0))

    def plain() -> list[str]:
        options = {"max_new_tokens": 12, "do_sample": False, "pad_token_id": llm.end}
        prompts = (dialogue(llm, network, prefix, [])[None] for prefix in prefixes)
        answers = [
            network.generate(inputs_embeds=p, attention_mask=torch.ones(p.shape[:2]), **options) for p in prompts
        ]
        return [" ".join(llm.tokenizer.decode(answer[0], skip_special_tokens=True).split()) for answer in answers]

    assert llm.generate(prefixes, 12) == plain()
    race("decoding 64 captions of 12 tokens", plain, lambda: llm.generate(prefixes, 12), 5, repeats=1)


def plain_stepper(model: MultiTask, loss_of):
    groups = [
        {"params": [p for p in model.parameters() if p.ndim >= 2], "weight_decay": model.weight_decay},
        {"params": [p for p in model.parameters() if p.ndim < 2], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, model.learning_rate)

    def step() -> float:
        optimizer.zero_grad()
        (loss := loss_of()).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        return loss.item()

    return step


def check_two_steps(plain, ours) -> None:
    """The second loss shows that the first update was the same too."""
    for seed in range(2):
        found = [(torch.manual_seed(seed), step())[1] for step in (plain, ours)]
        assert math.isclose(*found, rel_tol=2e-3), found


def random_batch(n_samples: int, n_voxels: int, shapes: dict, lengths=(1,), caption: str = "a") -> Batch:
    """Each sample has shots of these ``lengths``."""
    n_shots = n_samples * len(lengths)
    targets = {name: Target(torch.randn(n_shots, *shape), torch.arange(n_shots)) for name, shape in shapes.items()}
    labels = Labels(
        torch.tensor(list(lengths) * n_samples), [caption] * n_shots, targets, [0] * n_samples, [("0",)] * n_shots
    )
    labels.pairing = [None] * n_samples
    scans = list(torch.randn(n_samples, sum(lengths), n_voxels))
    return Batch(
        ["1"] * n_samples, [""] * n_samples, [None] * n_samples, scans, labels, list(range(0, 10 * n_samples, 10))
    )


def semantic_step(_: Path) -> None:
    config, shapes = read_config("synmind-semantic"), {"prompt": (77, 768)}
    config["model"]["targets"]["prompt"] = {"name": "pixels"}  # never run, and no download
    model = MultiTask(**config["model"])
    model.build(DataInfo("trials", {"1": NSD_VOXELS}, 1, shapes, "a", list(map(str, range(80)))))
    twin, batch = plain_layers(copy.deepcopy(model)), random_batch(config["data"]["batch_size"], NSD_VOXELS, shapes)
    batch.progress = 0  # MixCo ends after a third of a fit
    task, true = twin.tasks["semantic"], batch.labels.targets["prompt"].values

    def plain_loss() -> torch.Tensor:
        vectors = shot_means(twin.encoder(batch.scans, batch.subjects).pooled, batch.labels.shot_lengths)
        logits = twin.tasks["labels"].classifier(vectors)
        present = functional.one_hot(torch.zeros(len(logits), dtype=torch.long), 80).float()
        mixing = losses.mixco([row // 2 for row in range(len(true))], 1.0, 0.5, batch.seeds)
        tokens, blended = task.mlp(mixing @ vectors).view(true.shape), torch.tensordot(mixing, true, 1)
        ours, theirs = functional.normalize(tokens.flatten(1)), functional.normalize(true.flatten(1))
        soft = mixing @ (theirs @ theirs.T / task.temperature).softmax(dim=1)
        return (
            0.05 * functional.binary_cross_entropy_with_logits(logits, present, reduction="sum") / len(logits)
            + 0.1 * functional.cross_entropy(ours @ theirs.T / task.temperature, soft)
            + functional.mse_loss(tokens, blended)
            + 0.5 * task.prior.seeded_loss(tokens, true, batch.seeds)
        )

    plain, step = plain_stepper(twin, plain_loss), stepper(model)
    check_two_steps(plain, lambda: step(batch))
    race("synmind-semantic step at the paper's size", plain, lambda: step(batch), 2, repeats=3)
    with torch.profiler.profile() as profile:
        step(batch)
    costs = sorted(profile.key_averages(), key=lambda event: -event.self_cpu_time_total)
    print("  ours, by operation:", ", ".join(f"{e.key} {e.self_cpu_time_total / 1e6:.2f} s" for e in costs[:6]))
