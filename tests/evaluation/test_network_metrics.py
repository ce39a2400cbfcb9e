"""Scores that need a pretrained network, through `score`."""

import json

import av
import numpy as np
import pytest
import torch
import torchvision
import transformers
from commands import refused, score
from huggingface_hub import constants
from PIL import Image, ImageFilter

from fmri_decode.io.media import frames_at, timed_frames
from fmri_decode.pretrained.judges import ClipClassifier
from fmri_decode.pretrained.stand_ins import models as stand_ins
from fmri_decode.renderers.video import write_video

DEGRADE = {"copy": lambda picture: picture, "degraded": lambda picture: picture.filter(ImageFilter.GaussianBlur(4))}


def folders(root, photos, as_video=False):
    """The photos as `true`, and as each answer: a `copy`, a `degraded` one and an`other` photo."""
    for index, photo in enumerate(photos):
        versions = {"true": photo, "other": photos[index - 1]} | {name: spoil(photo) for name, spoil in DEGRADE.items()}
        for name, picture in versions.items():
            (root / name).mkdir(exist_ok=True)
            if as_video:
                write_video(root / name / f"{index}.mp4", [picture])
            else:
                picture.save(root / name / f"{index}.png")
    return root


def ranked(kind, root, *metrics):
    return [score(kind, root / answer, root / "true", *metrics) for answer in ("copy", "degraded", "other")]


@pytest.fixture(scope="module")
def photos(real_data):
    return [Image.open(path).convert("RGB").resize((256, 256)) for path in sorted((real_data / "photos").glob("*.jpg"))]


@pytest.mark.slow
def test_vit_with_real_weights_ranks_a_copy_above_a_blurred_one_above_another_photo(photos, tmp_path):
    copy, degraded, other = ranked("videos", folders(tmp_path, photos[:6], as_video=True), "frame_n_way", "frames")
    assert copy["frame_50way_strict"] == copy["frame_2way"] == pytest.approx(1)
    assert copy["model"]["frame_50way"].startswith("google/vit-base-patch16-224@")
    for name in ("frame_50way", "frame_50way_strict", "frame_ssim", "frame_psnr"):
        assert copy[name] > degraded[name] > other[name]


@pytest.mark.slow
def test_detr_with_real_weights_does_the_same(photos, tmp_path):
    copy, degraded, other = ranked("images", folders(tmp_path, [photos[7], photos[12]]), "objects")
    assert (copy["objects_invented"], copy["objects_missed"]) == (0, 0)
    assert 1 == copy["object_f1"] > degraded["object_f1"] > other["object_f1"]


@pytest.mark.slow
def test_inception_with_real_weights_identifies_blurred_photos(photos, tmp_path):
    root = folders(tmp_path, photos[:6])
    found = score("images", root / "degraded", root / "true", "inception")
    assert found["inception"] > 0.9 > 0.7 > found["floor"]["inception"]


@pytest.mark.parametrize(
    ("metric", "name", "network", "side", "cut"),
    [
        ("alexnet", "alexnet2", "alexnet", 256, lambda net: net.features[:5]),
        ("effnet", "effnet_b", "efficientnet_b1", 255, lambda net: torch.nn.Sequential(net.features, net.avgpool)),
        ("swav", "swav", "resnet50", 224, lambda net: torch.nn.Sequential(*list(net.children())[:-1])),
    ],
)
def test_feature_scores_equal_a_plain_computation(photos, tmp_path, metric, name, network, side, cut):
    torch.manual_seed(0)
    net = getattr(torchvision.models, network)()
    for layer in net.modules():
        layer.momentum = None
    with torch.no_grad():
        net(torch.randn(4, 3, 64, 64))  # gives batch norm its statistics, without which random features vanish
    state = {f"module.{k}" if metric == "swav" else k: v for k, v in net.state_dict().items() if not k.startswith("fc")}
    torch.save(state, tmp_path / "weights.pth")
    root = folders(tmp_path, photos[:4])
    found = score("images", root / "other", root / "true", {"name": metric, "weights": str(tmp_path / "weights.pth")})
    pixels = torch.nn.functional.interpolate(
        torch.tensor(np.stack(photos[:4])).permute(0, 3, 1, 2) / 255, side, mode="bilinear"
    )
    with torch.no_grad():
        true = cut(net.eval())(torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])(pixels))
    r = np.corrcoef(true.flatten(1).roll(1, 0), true.flatten(1))[:4, 4:]
    expected = (r < r.diagonal()[:, None]).sum(axis=1).mean() / 3 if metric == "alexnet" else 1 - r.diagonal().mean()
    assert found[name] == pytest.approx(expected, abs=1e-4)
    assert found["model"][name].startswith("weights.pth@sha256")


def test_clip_from_a_folder(photos, painters, tmp_path):
    root = folders(tmp_path, photos[:4])
    assert score("images", root / "copy", root / "true", {"name": "clip", "weights": painters.vit})["clip"] == 1


def test_missing_or_wrong_weights_give_no_score_and_a_reason(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    torch.save({"features.0.bias": torch.zeros(64)}, tmp_path / "part.pth")
    root = folders(tmp_path, photos[:2])
    wrong = {"name": "alexnet", "weights": str(tmp_path / "part.pth")}
    found = score("images", root / "copy", root / "true", "pixels", "swav", wrong)
    assert found["not_computed"].keys() == {"swav", "alexnet2", "alexnet5"}
    assert not found["not_computed"].keys() & found.keys()
    assert "swav_800ep_pretrain" in found["not_computed"]["swav"]
    assert found["pixcorr"] == pytest.approx(1)


@pytest.mark.parametrize("n_frames", [2, 6, 7])
def test_a_clip_is_classified_as_by_a_videomae_built_for_its_length(photos, tmp_path, n_frames):
    folder = stand_ins.classifier(tmp_path, of_clips=True)
    plain = transformers.VideoMAEForVideoClassification.from_pretrained(folder, num_frames=n_frames)
    inputs = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")(
        photos[:n_frames], return_tensors="pt"
    )
    found = ClipClassifier(folder, None, torch.device("cpu"), 48)(photos[:n_frames])
    torch.testing.assert_close(found, plain(**inputs).logits, atol=1e-4, rtol=0)


def test_videos_are_paired_by_frame_or_by_time(real_data, tmp_path):
    frames = [f.resize((64, 64)) for f in frames_at(real_data / "videos/bigbuckbunny.mp4", np.arange(8) / 2)]
    for folder in ("true", "gif", "faster", "short"):
        (tmp_path / folder).mkdir()
    write_video(tmp_path / "true/a.mp4", frames, fps=4)
    frames[0].save(tmp_path / "gif/a.GIF", save_all=True, append_images=frames[1:], duration=100)
    write_video(tmp_path / "faster/a.mp4", [frame for frame in frames for _ in range(3)], fps=12)
    write_video(tmp_path / "short/a.mp4", frames[:5], fps=4)
    classifier = {"name": "video_n_way", "model": stand_ins.classifier(tmp_path / "model", of_clips=True)}
    for folder in ("gif", "faster"):
        found = score("videos", tmp_path / folder, tmp_path / "true", "frames", classifier)
        assert found["frame_psnr"] > 27
        assert found["video_2way"] > 0.9
    assert "same duration" in refused("score", "videos", tmp_path / "short", tmp_path / "true")
    assert "too few classes" in refused(
        "score", "videos", tmp_path / "gif", tmp_path / "true", "--metrics", json.dumps(classifier | {"ways": [100]})
    )


def test_seeking_gives_the_frame_that_reading_from_the_start_does(real_data):
    path = real_data / "videos/bottle-detection.mp4"
    with av.open(path) as video:
        assert video.duration / av.time_base > 25
    expected = [frame for time, frame in timed_frames(path) if 24 < time <= 25][-1].to_image()
    assert next(frames_at(path, [25])) == expected
