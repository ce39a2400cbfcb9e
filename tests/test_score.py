"""`score`, on other people's outputs."""

import json

import numpy as np
import pytest
import torch
from commands import cli, refused
from PIL import Image
from torchmetrics.functional.image import structural_similarity_index_measure

from fmri_decode.evaluation.coco_captions import tokenise


def score(kind, predicted, true):
    return json.loads(cli("score", kind, predicted, true))


def files(folder, predicted, true):
    for name, content in (("predicted.json", predicted), ("true.json", true)):
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder / "predicted.json", folder / "true.json"


def test_the_published_scores_of_umbrae(real_data):
    found = score("captions", real_data / "captions/umbrae_sub01.json", real_data / "captions/references.json")
    published = {"bleu1": 59.44, "bleu4": 19.03, "rouge_l": 43.71, "cider": 61.06}
    assert {name: found[name] for name in published} == pytest.approx(published, abs=0.2)
    assert found["floor"]["cider"] < 10


def test_tokens():
    assert (
        " ".join(tokenise("The chef's T-shirt isn't 1,000.5 (or so)...")) == "the chef 's t-shirt is n't 1,000.5 or so"
    )


def test_caption_scores_worked_out_on_paper(tmp_path):
    found = score("captions", *files(tmp_path, {"1": "A cat, a cat!", "2": None}, {"1": ["a cat sat"], "2": "dog"}))
    assert found["bleu1"] == pytest.approx(100 * 2 / 4)
    assert found["rouge_l"] == pytest.approx(100 * (2.44 * (1 / 2) * (2 / 3) / (2 / 3 + 1.44 / 2)) / 2)


@pytest.mark.parametrize(
    ("predicted", "cause"),
    [
        ({"1": "a"}, "lacks 2"),
        ({"1": ["a", "b"], "2": "c"}, "predicted file first"),
        ({"1": 5, "2": "c"}, "is not text"),
        ('{"1": "a", "1": "b"}', "given twice"),
        ('{"1": "a', "cannot be read"),
    ],
)
def test_captions_that_cannot_be_scored(tmp_path, predicted, cause):
    assert cause in refused("score", "captions", *files(tmp_path, predicted, {"1": ["a"], "2": ["b"]}))


def test_picture_scores_equal_numpy_and_torchmetrics(tmp_path):
    rng, expected = np.random.default_rng(0), []
    for name in ("a", "b"):
        true = np.asarray(Image.fromarray(rng.integers(0, 256, (20, 20, 3), np.uint8)).resize((425, 425)))
        decoded = (true + rng.normal(0, 10, true.shape)).clip(0, 255).astype(np.uint8)
        for path, values in (
            (tmp_path / "true" / f"{name}.bmp", true),
            (tmp_path / "decoded" / f"{name}.png", decoded),
        ):
            path.parent.mkdir(exist_ok=True)
            Image.fromarray(values).save(path)
        grey = (torch.tensor(values / 255 @ [0.2125, 0.7154, 0.0721])[None, None] for values in (decoded, true))
        ssim = structural_similarity_index_measure(*grey, data_range=1.0, return_full_image=True)[1]
        expected.append([np.corrcoef(decoded.ravel(), true.ravel())[0, 1], ssim[..., 5:-5, 5:-5].mean()])
    found = score("images", tmp_path / "decoded", tmp_path / "true")
    assert [found["pixcorr"], found["ssim"]] == pytest.approx(np.mean(expected, axis=0), abs=1e-4)
    assert found["floor"]["pixcorr"] < 0.1
    (tmp_path / "decoded" / "b.png").unlink()
    assert "lacks b" in refused("score", "images", tmp_path / "decoded", tmp_path / "true")
