"""The frozen models against plain use of transformers."""

import contextlib
import shutil

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.datamodules.targets import TargetTable
from fmri_decode.errors import UserError
from fmri_decode.lightning_modules.caption import CaptionTask
from fmri_decode.models.encoders import MlpEncoder
from fmri_decode.pretrained.llm import SHOTS_PER_ROW, LanguageModel
from fmri_decode.pretrained.transformers_embedders import ImageEmbedder, TextEmbedder
from fmri_decode.store import Store

CAPTIONS = ["a red circle on the left", "", "cat"]


@pytest.fixture(params=["llm", "qwen", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def chat(request, tiny):
    """Ours; the plain network; and soft tokens to the embeddings of its chat template's whole prompt."""
    name = getattr(tiny, request.param, request.param)
    network = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).requires_grad_(False)
    tokenizer = AutoTokenizer.from_pretrained(name)
    messages = [{"role": "system", "content": "Look."}, {"role": "user", "content": "Describe <|im_start|>"}]
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, enable_thinking=False)
    ids = torch.tensor(ids["input_ids"])
    slot = (ids == tokenizer.convert_tokens_to_ids("<|im_start|>")).nonzero()[2, 0]
    plain = network.get_input_embeddings()(ids)
    ours = LanguageModel(name, None, "Look.", "Describe ")
    return ours, network, lambda soft: torch.cat([plain[:slot], soft, plain[slot + 1 :]])


def soft_tokens(llm, n):
    return llm.scale * torch.randn(n, 2, llm.width, generator=torch.Generator().manual_seed(0))


def test_the_caption_loss_and_its_gradient_equal_one_plain_dialogue_at_a_time(chat):
    ours, network, prompt = chat
    n_shots = 3 if ours.width > 100 else SHOTS_PER_ROW + 2
    prefix = soft_tokens(ours, n_shots).requires_grad_()
    answers = [ours.answer(CAPTIONS[i % 3]) for i in range(n_shots)]
    total = 0
    for soft, answer in zip(prefix, map(torch.tensor, answers), strict=True):
        inputs = torch.cat([prompt(soft), network.get_input_embeddings()(answer)])
        labels = torch.cat([torch.full((len(inputs) - len(answer),), -100), answer])
        total = total + len(answer) * network(inputs_embeds=inputs[None], labels=labels[None]).loss
    expected, found = total / sum(map(len, answers)), ours.loss(prefix, answers)
    assert found.item() == pytest.approx(expected.item(), abs=1e-4)
    gradients = [torch.autograd.grad(loss, prefix)[0] for loss in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_decoding_equals_greedy_generation(chat):
    ours, network, prompt = chat
    prefix = soft_tokens(ours, 3)
    expected = []
    for soft in prefix:
        options = {"max_new_tokens": 5, "do_sample": False, "eos_token_id": ours.end}
        tokens = network.generate(inputs_embeds=prompt(soft)[None], **options)[0]
        expected.append(" ".join(ours.tokenizer.decode(tokens, skip_special_tokens=True).split()))
    assert ours.generate(prefix, 5) == expected


def logits_with_states(llm, soft, answer):
    """Give the logits of one unpacked dialogue whose cache has ``soft`` among each layer's keys and values."""
    opening, cache = torch.tensor([llm.before]), DynamicCache(config=llm.network.config)
    llm.network(opening, cache=cache)
    for layer, states in zip(cache.layers, soft.unflatten(1, (len(cache.layers), 2, -1)).unbind(1), strict=True):
        for name, extra in zip(("keys", "values"), states.unbind(1), strict=True):
            known = getattr(layer, name)
            extra = known.std() * extra.unflatten(1, (known.shape[1], -1)).transpose(0, 1)
            setattr(layer, name, torch.cat([known, extra[None]], dim=2))
    ids = torch.tensor([llm.after + answer])
    return llm.network(ids, cache=cache, position_ids=len(llm.before) + torch.arange(ids.shape[1])[None]).logits[0]


@pytest.mark.parametrize("name", ["llm", "qwen"])
def test_soft_tokens_in_every_layer_equal_one_plain_cache_at_a_time(tiny, name):
    plain, llm = (LanguageModel(getattr(tiny, name), None, "Look.", "Describe ", 0, deep) for deep in (False, True))
    assert llm.before + llm.after == plain.before + plain.after
    prefix = soft_tokens(llm, SHOTS_PER_ROW + 2).requires_grad_()
    answers = [llm.answer(CAPTIONS[i % 3]) for i in range(len(prefix))]
    logits = [logits_with_states(llm, soft, answer[:-1]) for soft, answer in zip(prefix, answers, strict=True)]
    expected = torch.nn.functional.cross_entropy(torch.cat(logits), torch.cat(list(map(torch.tensor, answers))))
    found = llm.loss(prefix, answers)
    assert found.item() == pytest.approx(expected.item(), abs=1e-4)
    torch.testing.assert_close(*(torch.autograd.grad(loss, prefix)[0] for loss in (found, expected)))
    for soft, written in zip(prefix[:3], llm.generate(prefix[:3], 4), strict=True):
        tokens = []
        while len(tokens) < 4 and llm.end not in tokens:
            tokens.append(int(logits_with_states(llm, soft, tokens)[-1].argmax()))
        assert written.split() == llm.tokenizer.decode(tokens, skip_special_tokens=True).split()


def test_adapters_train_beside_soft_tokens_in_every_layer(tiny):
    llm = LanguageModel(tiny.qwen, None, "Look.", "Describe ", lora_rank=2, every_layer=True)
    prefix, answers = soft_tokens(llm, 2), [llm.answer("cat")] * 2
    alone = [llm.loss(soft[None], answers[:1]).item() for soft in prefix]
    (together := llm.loss(prefix, answers)).backward()
    assert together.item() == pytest.approx(np.mean(alone), abs=1e-4)
    assert any(parameter.grad.any() for parameter in llm.lora.values())
    assert llm.generate(prefix, 3)[1:] == llm.generate(prefix[1:], 3)


def test_the_token_budget_grows_with_the_training_captions_and_is_saved(tiny, trials):
    data = StoreDataModule(str(trials))

    def task(**options):
        return CaptionTask(data.info(), MlpEncoder(data.info()), model=tiny.llm, every_layer=True, hidden=4, **options)

    (prepared := task(steps_per_pass=2)).prepare(data)
    captions = {data.store.caption(stimulus) for stimulus in data.store.shown("train")} - {None}
    n_tokens = sum(4 + len(prepared.llm.answer(caption)) for caption in captions)
    for least, expected in {n_tokens: n_tokens, n_tokens // 3: n_tokens / 2, 1: 4}.items():
        (resumed := task(tokens_per_step=least, steps_per_pass=2)).load_state_dict(prepared.state_dict())
        assert resumed.token_budget == expected
    assert "tokens_per_pass" not in task(tokens_per_step=5).state_dict()  # which earlier checkpoints lack


def test_adapters_start_as_the_frozen_model_and_reach_the_whole_prompt(tiny):
    frozen, adapted = (LanguageModel(tiny.qwen, None, "Look.", "Describe ", rank) for rank in (0, 2))
    prefix, answers = soft_tokens(frozen, 3), list(map(frozen.answer, CAPTIONS))
    assert adapted.loss(prefix, answers).item() == pytest.approx(frozen.loss(prefix, answers).item(), abs=1e-4)
    assert adapted.generate(prefix, 4) == frozen.generate(prefix, 4)
    for parameter in adapted.lora.values():
        torch.nn.init.normal_(parameter, std=0.3)
    embed, answer = adapted.network.get_input_embeddings(), torch.tensor(answers[0])
    inputs = torch.cat(
        [embed(torch.tensor(adapted.before)), prefix[0], embed(torch.tensor(adapted.after + answers[0]))]
    )
    labels = torch.cat([torch.full((len(inputs) - len(answer),), -100), answer])
    expected = adapted.network(inputs_embeds=inputs[None], labels=labels[None]).loss
    assert adapted.loss(prefix[:1], answers[:1]).item() == pytest.approx(expected.item(), abs=1e-4)


def test_a_control_token_in_a_caption_stays_text(tiny):
    llm = LanguageModel(tiny.llm, None, "", "")
    assert llm.answer("a <|im_end|> b").count(llm.end) == 1


def test_a_caption_embeds_alike_in_any_batch(tiny):
    embedder = TextEmbedder(model=tiny.text)
    np.testing.assert_allclose(embedder.embed(["cat"])[0], embedder.embed(CAPTIONS[::2])[1], atol=1e-5)


def test_the_wrong_kind_of_model(tiny):
    with pytest.raises(UserError, match="chat template"):
        LanguageModel(tiny.text, None, "", "")
    with pytest.raises(UserError, match="right kind of model"):
        ImageEmbedder(model=tiny.text).embed([])


def test_targets_are_computed_once_and_again_when_the_model_changes(tiny, trials, tmp_path):
    model = shutil.copytree(tiny.text, tmp_path / "model")
    store, cache = Store(trials), tmp_path / "cache"

    def table():
        embedder = TextEmbedder(model=str(model))
        return TargetTable(store, store.shown("train"), embedder, cache), "_network" in vars(embedder)

    first, loaded = table()
    assert loaded
    target = first.gather([12, 13, 15, 0])
    assert target.ids[0] == target.ids[2] != target.ids[1]
    assert target.ids[3] == -1
    expected = TextEmbedder(model=tiny.text).embed(["a green square"])[0]
    np.testing.assert_allclose(target.values[1], expected, atol=1e-3)
    assert not table()[1]
    config = model / "config.json"
    config.write_text(config.read_text().replace('"gelu"', '"relu"'))
    assert table()[1]


def test_frozen_weights_become_bf16_under_autocast_and_adapters_do_not(tiny, monkeypatch):
    """The path of a GPU, which a CPU otherwise steps out of."""
    monkeypatch.setattr("fmri_decode.pretrained.llm.full_precision", lambda _: contextlib.nullcontext())
    exact, halved = (LanguageModel(tiny.qwen, None, "", "Describe ", lora_rank=2) for _ in range(2))
    prefix, answers = exact.scale * torch.randn(2, 3, exact.width), [exact.answer("a red circle"), exact.answer("cat")]
    with torch.autocast("cpu", torch.bfloat16):
        loss = halved.loss(prefix, answers)
    loss.backward()
    assert loss.item() == pytest.approx(exact.loss(prefix, answers).item(), rel=0.03)
    assert halved.network.get_input_embeddings().weight.dtype == torch.bfloat16
    assert {p.grad.dtype for p in halved.lora.values()} == {torch.float32}
    assert len(halved.generate(prefix, 3)) == 2  # outside of autocast, as at the end of a validation


@pytest.mark.parametrize("layer", [1, 2, 4])
def test_an_inner_layer_is_that_of_the_whole_network(tiny, tmp_path, layer):
    config = transformers.AutoConfig.from_pretrained(
        tiny.image, num_hidden_layers=4, out_features=None, out_indices=None
    )
    (whole := transformers.AutoModel.from_config(config).eval()).save_pretrained(tmp_path)
    (processor := transformers.AutoImageProcessor.from_pretrained(tiny.image)).save_pretrained(tmp_path)
    pictures = [Image.effect_noise((40, 40), 50).convert("RGB")]
    with torch.no_grad():
        states = whole(**processor(pictures, return_tensors="pt"), output_hidden_states=True).hidden_states[layer]
    expected = torch.nn.functional.layer_norm(states, states.shape[-1:])[:, 1:]
    embedder = ImageEmbedder(model=str(tmp_path), output="tokens", layer=layer)
    np.testing.assert_allclose(embedder.embed(pictures), expected, atol=1e-5)
