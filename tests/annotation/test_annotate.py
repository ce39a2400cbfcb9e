"""`annotate`, with a tiny Qwen2-VL whose words are random."""

import json
import shutil

import datasets
import lab
import pytest
import tiny_models
import torch
import transformers
from commands import call, cli, fit, fit_command, predict, refused
from hypothesis import given
from hypothesis import strategies as st

from fmri_decode.annotation import mimevis
from fmri_decode.checkpoints.checkpoint import Checkpoint
from fmri_decode.pretrained.vlm import VisionLanguageModel
from fmri_decode.store import Store


@pytest.fixture(autouse=True)
def short_first_round(monkeypatch):
    monkeypatch.setattr(mimevis, "FIRST_ROUND_TOKENS", 6)


@pytest.fixture
def store(trials, tmp_path):
    return shutil.copy(trials, tmp_path / "store.h5")


def command(store, *options):
    return "annotate", store, "--method", "mimevis", *options


def captions(store, name):
    return [stimulus.caption for stimulus in Store(store, name).stimuli]


@given(st.lists(st.sampled_from(["cat", "sits.", "on,", 'mat!"']), min_size=1, max_size=30), st.integers(1, 20))
def test_word_limits(words, limit):
    kept = mimevis.within(" ".join(words), limit).split()
    assert kept == words[: len(kept)]
    assert min(len(words), limit / 2) <= len(kept) <= limit
    assert len(kept) in (limit, len(words)) or kept[-1] in ("sits.", 'mat!"')


def test_the_second_round_follows_the_first_and_is_grounded(painters, store, monkeypatch):
    chat, calls = VisionLanguageModel.chat, []

    def recorded(self, pictures, dialogues, max_tokens):
        calls.append((dialogues, answers := chat(self, pictures, dialogues, max_tokens)))
        return answers

    monkeypatch.setattr(VisionLanguageModel, "chat", recorded)
    before = store.read_bytes()
    cli(*command(store, "--model", painters.vlm, "--batch_size", 30))
    assert len(calls) == 5
    for n_words, (dialogues, _) in zip((30, 45, 60, 75), calls[1:], strict=True):
        assert [turns[1] for turns in dialogues] == calls[0][1]
        assert '"a green square"' in dialogues[1][2]
        assert f"at most {n_words} words" in dialogues[1][2]
        assert all(0 < len(caption.split()) <= n_words for caption in captions(store, f"mimevis-{n_words}"))
    assert store.read_bytes() == before
    assert json.loads(cli("inspect", store, "--json"))["model_labelled"]["mimevis-45"]["model"] == painters.vlm
    assert "model-labelled" in cli("inspect", store)


def test_answers_do_not_depend_on_the_batch_and_control_tokens_stay_out(painters, store):
    vlm, pictures = VisionLanguageModel(painters.vlm, None), [Store(store).picture(i) for i in range(2)]
    dialogues = [["a"], ["a much longer <|image_pad|> question"]]
    assert vlm.chat(pictures, dialogues, 5) == [
        vlm.chat([p], [d], 5)[0] for p, d in zip(pictures, dialogues, strict=True)
    ]


def test_a_killed_job_goes_on_where_it_stopped(painters, store, tmp_path):
    cli(*command(store, "--model", painters.vlm, "--words", 3, 5))
    path = tmp_path / "store.h5.annotations" / "mimevis.jsonl"
    whole = path.read_text().replace('"mimevis-3": "', '"mimevis-3": "kept ', 1)
    path.write_text(whole[: len("".join(whole.splitlines(True)[:16])) + 20])
    assert "16 of 30 pictures" in refused(
        *fit_command(["ridge"], store, tmp_path / "run", "--data.captions", "mimevis-5")
    )
    cli(*command(store))
    assert path.read_text() == whole


def test_captions_of_two_models_are_never_mixed(painters, store, tmp_path):
    cli(*command(store, "--model", painters.vlm, "--words", 3))
    first, other = captions(store, "mimevis-3"), tiny_models.qwen2_vl(tmp_path / "other", seed=1)
    assert "--overwrite" in refused(*command(store, "--model", other))
    refused(*command(store, "--model", "./no/such/model", "--overwrite"))
    assert captions(store, "mimevis-3") == first
    cli(*command(store, "--model", other, "--words", 3, "--overwrite"))
    assert captions(store, "mimevis-3") != first


def test_export_and_import(painters, store, phantom, tmp_path):
    cli(*command(store, "--model", painters.vlm, "--words", 3, "--export", tmp_path / "shared"))
    table = datasets.load_from_disk(tmp_path / "shared")
    assert (list(table["mimevis-3"]), set(table["labelled_by"])) == (captions(store, "mimevis-3"), {"model"})
    elsewhere, unrelated = shutil.copy(store, tmp_path / "b.h5"), shutil.copy(phantom, tmp_path / "c.h5")
    cli(*command(elsewhere, "--import", tmp_path / "shared"))
    assert captions(elsewhere, "mimevis-3") == captions(store, "mimevis-3")
    table.select(range(5)).save_to_disk(tmp_path / "few")
    assert "lacks 25 pictures" in refused(*command(elsewhere, "--import", tmp_path / "few", "--overwrite"))
    assert "Leave out" in refused(*command(elsewhere, "--import", tmp_path / "shared", "--words", 75))
    assert "none of this store's pictures" in refused(*command(unrelated, "--import", tmp_path / "shared"))
    assert "already exists" in refused(*command(store, "--export", tmp_path / "shared"))


def test_a_level_is_the_training_target_and_truncation_is_reported(painters, tiny, store, trials, tmp_path):
    cli(*command(store, "--model", painters.vlm, "--words", 9))
    written = captions(store, "mimevis-9")
    options = ["--data.captions", "mimevis-9", "--model.targets.text", "{output: tokens, n_tokens: 3}"]
    best = fit(tiny.ridge, store, tmp_path / "run", *options)
    assert Checkpoint.read(best).info.longest_caption == max(written[12:], key=len)
    again = call(fit_command(tiny.ridge, store, tmp_path / "again", *options))[2]
    assert f"{len(set(written[12:]))} of {len(set(written[12:]))} captions pass the token limit" in again
    assert (predict(best, trials, tmp_path / "out") / "predictions.jsonl").exists()


def test_a_store_without_pictures(runs):
    assert "no pictures" in refused(*command(runs))


def test_keyframe_captions_are_blip2s_own(painters, store):
    cli("annotate", store, "--method", "keyframe", "--model", painters.blip)
    processor = transformers.AutoProcessor.from_pretrained(painters.blip)
    network = transformers.Blip2ForConditionalGeneration.from_pretrained(painters.blip)
    pictures = [Store(store).picture(index) for index in range(8)]
    tokens = network.generate(**processor(images=pictures, return_tensors="pt"), max_new_tokens=40)
    expected = [
        " ".join(text.split()) or "a picture" for text in processor.batch_decode(tokens, skip_special_tokens=True)
    ]
    assert captions(store, "keyframe")[:8] == expected
    assert len(set(expected)) > 2
    assert captions(store, None)[9] == "a red square"


def test_keyframe_captions_fill_gaps_once_they_are_complete_and_ground_mimevis(painters, tmp_path):
    manifest = lab.write_trials(tmp_path)
    lab.write_table(manifest, [row | {"caption": ""} for row in lab.read_table(manifest)])
    cli("prepare", "trials", manifest, "--out", store := tmp_path / "bare.h5")
    assert "--method keyframe" in refused(*command(store))
    cli("annotate", store, "--method", "keyframe", "--model", painters.vlm)
    assert all(captions(store, None))
    cli(*command(store, "--model", painters.vlm, "--words", 2))
    assert all(captions(store, "mimevis-2"))
    path = tmp_path / "bare.h5.annotations" / "keyframe.jsonl"
    path.write_text("".join(path.read_text().splitlines(True)[:8]))
    assert "8 of 30 pictures" in refused(*fit_command(["ridge"], store, tmp_path / "run"))
    assert "8 pictures, model-labelled" in cli("inspect", store)


def test_on_a_gpu_the_annotator_has_bf16_weights_and_exact_rotary_frequencies(painters, monkeypatch):
    def frequencies(network):
        return {name: buffer for name, buffer in network.named_buffers() if name.endswith("inv_freq")}

    exact = frequencies(VisionLanguageModel(painters.vlm, None)._network)
    move = torch.nn.Module.to
    with monkeypatch.context() as gpu:
        gpu.setattr("fmri_decode.pretrained.vlm.gpu_has_bf16", lambda: True)
        gpu.setattr(torch.cuda, "is_available", lambda: True)
        gpu.setattr(torch.cuda, "device_count", lambda: 1)
        gpu.setattr(torch.cuda, "set_device", lambda index: None)
        gpu.setattr(torch.nn.Module, "to", lambda network, device, *dtype: move(network, "cpu", *dtype))
        network = VisionLanguageModel(painters.vlm, None)._network
    assert network.dtype == torch.bfloat16
    assert exact
    torch.testing.assert_close(frequencies(network), exact, rtol=0, atol=0)
