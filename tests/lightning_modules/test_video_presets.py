"""MindShot, GLFA and MindVideo with every stage and overlay, through the command line with tiny models."""

import difflib
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from commands import cli, evaluate, fit, fit_command, predict, refused
from gradients import parameters_that_cannot_learn
from lab import read_lines
from tiny_presets import video_options

from fmri_decode.batch import DataInfo
from fmri_decode.checkpoints.checkpoint import Checkpoint
from fmri_decode.configs import presets, read_config
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.io.media import timed_frames
from fmri_decode.lightning_modules.multitask import MultiTask
from fmri_decode.pretrained import hub


@pytest.fixture(scope="module")
def train(tiny, painters, webvid, tmp_path_factory):
    """Fits these presets and overlays for two steps, with every model that they name replaced by a tiny one."""

    def train(names, *options):
        small = video_options(names, tiny, painters)
        return fit([*names, "webvid-syn"], webvid, tmp_path_factory.mktemp("run"), *small, *options)

    return train


@pytest.fixture(scope="module")
def mindshot(train):
    return train(["mindshot"], "--model.tasks.caption.lora_rank", 2)


def video(folder, index=0):
    frames = timed_frames(folder / read_lines(folder)[index]["video"])
    return np.array([frame.to_ndarray(format="rgb24") for _, frame in frames], int)


@pytest.mark.parametrize("name", ["mindshot", "glfa", "glfa-sbp", "mindvideo", "mindvideo-sbp"])
def test_the_presets_build_at_full_size(name, tiny, painters, monkeypatch):
    def weightless(loader, model, revision, **options):
        if "Qwen" in model:
            sizes = {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28, "num_key_value_heads": 8}
            network = transformers.Qwen3ForCausalLM(transformers.Qwen3Config(num_attention_heads=16, **sizes))
            network.set_input_embeddings(torch.nn.Embedding(8, 1024, device="cpu"))
            return network.requires_grad_(False)
        return loader().requires_grad_(False)  # UNet3DConditionModel's defaults are ModelScope's sizes

    load = hub.load
    monkeypatch.setattr(hub, "pinned", lambda spec: spec)
    monkeypatch.setattr(hub, "load_frozen", weightless)
    monkeypatch.setattr(
        hub, "load", lambda loader, m, r, **o: load(loader, tiny.qwen if "Qwen" in m else painters.video, r, **o)
    )
    config = read_config(name)["model"]
    shapes = {"text": (1024,), "image": (1024,), "video_latent": (4, 12, 40, 72)}
    maps = {"1": ((256, 256), torch.arange(3731))}
    with torch.device("meta"):
        model = MultiTask(**config)
        model.build(DataInfo("runs", {"1": 3731}, 5, {key: shapes[key] for key in config["targets"]}, "a", [], maps))
    found = {key: tuple(value.shape) for key, value in model.named_parameters()}
    expected = {
        "mindshot": {
            "encoder.vit.blocks.23.mlp.fc1.weight": (4096, 1024),
            "encoder.mapper.channel_mapper.1.weight": (77, 257),
            "tasks.caption.mapper.layers.2.weight": (1024, 1024),
            "tasks.align.heads.to_text.0.weight": (19, 77, 1),
            "tasks.align.heads.to_text.2.weight": (4, 19, 1),
        },
        "glfa": {
            "encoder.mapper.channel_mapper.0.weight": (321, 1285),
            "encoder.alignment.weight": (1, 1, 1, 256, 256, 169),
        },
        "mindvideo": {
            "encoder.trunk.patch_embed.proj.weight": (1024, 1, 16),
            "encoder.trunk.blocks.23.attn_temp.qkv.weight": (3072, 1024),
            "encoder.mapper.channel_mapper.weight": (77, 2 * 234),
        },
    }[name.removesuffix("-sbp")]
    assert found.items() >= expected.items()
    assert model.encoder.shot_shape == (77, 1024)
    has_boundary = found.get("tasks.boundary.segmenter.lstm.weight_ih_l1_reverse") == (4 * 256, 512)
    assert has_boundary == (name not in ("glfa", "mindvideo"))
    assert len(model.weights.raw) == (3 if name == "mindshot" else 0)


@pytest.mark.parametrize("name", ["glfa", "mindvideo"])
def test_a_pair_differs_only_in_the_line_that_adds_the_predictor(name):
    plain, with_predictor = (presets()[n].read_text().splitlines()[1:] for n in (name, f"{name}-sbp"))
    (changed,) = (line for line in difflib.ndiff(plain, with_predictor) if line[0] in "+-")
    assert changed.startswith("+     boundary:")


def check_learns_and_renders(best, webvid, out):
    checkpoint = Checkpoint.read(best)
    assert not [key for key in checkpoint.weights if "base_layer" in key or "embed_tokens" in key]
    config = checkpoint.config
    data = StoreDataModule(str(webvid), subjects=config["data"]["subjects"], batch_size=4)
    assert not parameters_that_cannot_learn(checkpoint, data)
    assert video(predict(best, webvid, out)).shape == (24, 8, 16, 3)
    return read_lines(out)


def test_mindshot(mindshot, webvid, tiny, tmp_path):
    lines = check_learns_and_renders(mindshot, webvid, tmp_path)
    assert "caption" in lines[0]["shots"][0]
    assert evaluate(tmp_path, webvid, tiny.text)["n_scored"] == 3
    assert (tmp_path / "side-by-side-1.mp4").exists()


@pytest.mark.parametrize(
    ("name", "stages"), [("glfa-sbp", ["glfa-1"]), ("mindvideo", [f"mindvideo-{n}" for n in (1, 2, 3)])]
)
@pytest.mark.slow
def test_the_stages_chain(train, webvid, tmp_path, name, stages):
    chain = []
    for configs in [*([name, f"stages/{stage}"] for stage in stages), [name]]:
        chain.append(train(configs, *(["--init_from", chain[-1]] if chain else [])))
    first, last = (Checkpoint.read(chain[index]).weights for index in (0, -1))
    key = next(key for key in first if "patch_embed" in key)
    assert 0 < (first[key] - last[key]).abs().max() < 1e-3
    lines = check_learns_and_renders(chain[-1], webvid, tmp_path)
    assert ("cut_probabilities" in lines[0]) == (name == "glfa-sbp")


@pytest.mark.parametrize("name", ["glfa", "mindvideo-sbp"])
def test_the_other_of_each_pair_runs_in_bf16(train, webvid, tmp_path, name):
    precision = ["--trainer.precision", "bf16-mixed", "--trainer.accelerator", "cpu"]
    lines = read_lines(predict(train([name], *precision), webvid, tmp_path, *precision))
    assert name != "glfa" or [len(line["shots"]) for line in lines] == [1, 1, 1]


@pytest.mark.parametrize("left_out", [["boundary"], ["caption"], ["caption", "noise"], ["align"], ["align", "noise"]])
@pytest.mark.slow
def test_the_loss_ablations(train, webvid, tmp_path, left_out):
    tokens = ["ablations/aligned-tokens"] if left_out == ["caption", "noise"] else []
    best = train(["mindshot", *(f"ablations/no-{name}" for name in left_out), *tokens])
    assert set(Checkpoint.read(best).config["model"]["tasks"]) == {"boundary", "caption", "align", "noise"} - set(
        left_out
    )
    assert video(predict(best, webvid, tmp_path)).shape == (24, 8, 16, 3)
    if "caption" in left_out:
        assert "text_embedding_cosine" in cli(
            "test", "--ckpt_path", best, "--data.store", webvid, "--trainer.limit_test_batches", 1
        )


@pytest.mark.parametrize(("name", "share"), [("real", 0), ("balanced", 0.5), ("augmented", 0.8), ("synthetic", 1)])
def test_the_data_ablations(tiny, webvid, tmp_path, name, share):
    best = fit([*tiny.mindshot, "webvid-syn", f"ablations/data-{name}"], webvid, tmp_path, "--trainer.max_steps", 1)
    synthesis = SimpleNamespace(**Checkpoint.read(best).config["data"]["synthesis"])
    assert (synthesis.share, synthesis.n_test) == (share, None)


@pytest.mark.slow
def test_jitter_and_one_subject(trained, runs, tmp_path):
    def cuts(*overlays):
        options = [part for name in overlays for part in ("--config", f"ablations/{name}")]
        out = predict(trained, runs, tmp_path / "-".join(["out", *overlays]), *options, "--data.subjects", "['2']")
        (line,) = read_lines(out)
        return np.array([shot["onset"] / 2 for shot in line["shots"][1:]])

    plain = cuts()
    assert np.median(np.abs(cuts("jitter-1")[:, None] - plain).min(axis=1)) == 1
    assert 2 in np.abs(cuts("one-subject", "jitter-2")[:, None] - plain).min(axis=1)


def test_rendering_again_needs_no_scans_and_equals_predicting(mindshot, trained, webvid, tmp_path):
    first, videos = predict(mindshot, webvid, tmp_path / "first"), {}
    for name in ("text", "fmri", "both"):
        cli("render", first, "--ckpt_path", mindshot, "--out", tmp_path / name, "--config", f"ablations/prompt-{name}")
        assert read_lines(tmp_path / name) == read_lines(first)
        videos[name] = video(tmp_path / name, 1)
    np.testing.assert_array_equal(videos["text"], video(first, 1))
    np.testing.assert_array_equal(
        videos["fmri"], video(predict(mindshot, webvid, tmp_path / "direct", "--config", "ablations/prompt-fmri"), 1)
    )
    assert len({frames.tobytes() for frames in videos.values()}) == 3
    cli("render", first, "--ckpt_path", mindshot, "--out", tmp_path / "cards", "--model.renderer", "cards")
    assert "fps" not in read_lines(tmp_path / "cards")[0]
    assert "was not decoded by" in refused("render", first, "--ckpt_path", trained, "--out", tmp_path / "wrong")
    assert "only model.renderer" in refused(
        "render", first, "--ckpt_path", mindshot, "--out", tmp_path / "x", "--data.window", 3
    )


@pytest.mark.parametrize(("name", "cause"), [("glfa", "--flat_map"), ("mindvideo", "--data.subjects")])
def test_data_that_an_encoder_cannot_read(tiny, runs, tmp_path, name, cause):
    assert cause in refused(*fit_command(tiny.mindshot, runs, tmp_path, "--model.encoder", f"{{name: {name}}}"))
