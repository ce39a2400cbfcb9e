"""`score`, on other people's outputs."""

import json
import shutil

import numpy as np
import pytest
import torch
from commands import refused, score
from PIL import Image
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from torchmetrics.functional.image import structural_similarity_index_measure

from fmri_decode.evaluation.coco_captions import tokenise


def files(folder, predicted, true):
    for name, content in (("predicted.json", predicted), ("true.json", true)):
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder / "predicted.json", folder / "true.json"


def test_the_published_scores_of_umbrae(real_data):
    found = score("captions", real_data / "captions/umbrae_sub01.json", real_data / "captions/references.json")
    published = {"bleu1": 59.44, "bleu4": 19.03, "rouge_l": 43.71, "cider": 61.06}
    assert {name: found[name] for name in published} == pytest.approx(published, abs=0.2)
    assert found["floor"]["cider"] < 10


def test_intervals_and_hallucination_of_umbrae(real_data):
    found = score("captions", real_data / "captions/umbrae_sub01.json", real_data / "captions/references.json")
    for name, (low, high) in found["interval"].items():
        assert low < found[name] < high
    assert found["chair_i"] < 0.5 < 0.8 < found["floor"]["chair_i"]


def test_caption_scores_equal_the_coco_benchmarks_own(real_data, tmp_path):
    """Another method's row: one annotator's caption against the others."""
    references = json.loads((real_data / "captions/references.json").read_text())
    predicted, true = ({k: own[part] for k, own in references.items()} for part in (slice(1), slice(1, None)))
    found = score("captions", *files(tmp_path, predicted, true))
    tokens = [{k: [" ".join(tokenise(c)) for c in own] for k, own in side.items()} for side in (true, predicted)]
    expected = [
        *Bleu(4).compute_score(*tokens, verbose=0)[0],
        Rouge().compute_score(*tokens)[0],
        Cider().compute_score(*tokens)[0],
    ]
    names = ["bleu1", "bleu2", "bleu3", "bleu4", "rouge_l", "cider"]
    assert [found[name] / 100 for name in names] == pytest.approx(expected, abs=1e-6)


@pytest.mark.skipif(not shutil.which("java"), reason="METEOR needs Java")
@pytest.mark.slow
def test_the_published_meteor_of_umbrae(real_data):
    found = score(
        "captions", real_data / "captions/umbrae_sub01.json", real_data / "captions/references.json", "meteor"
    )
    assert found["meteor"] == pytest.approx(19.45, abs=0.1)


def test_without_java_its_scores_are_not_computed(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    found = score("captions", *files(tmp_path, {"1": "a"}, {"1": "a"}), "ngrams", "meteor", "spice")
    assert found["not_computed"].keys() == {"meteor", "spice"}
    assert "meteor" not in found
    assert "java" in found["not_computed"]["spice"]


def test_chair_worked_out_on_paper(tmp_path):
    predicted = {"1": "Two puppies and a man's hot dog, near a dog.", "2": "A teddy bear at a bus stop"}
    true = {"1": ["A woman walks a dog.", "A bench."], "2": ["Teddy bears in a bus."]}
    found = score("captions", *files(tmp_path, predicted, true))
    assert [found[name] for name in ("chair_i", "chair_s", "chair_missed")] == pytest.approx([1 / 5, 1 / 2, 2 / 5])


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
    found = score("images", tmp_path / "decoded", tmp_path / "true", {"name": "pixels", "mindeye2": False})
    assert [found["pixcorr"], found["ssim"]] == pytest.approx(np.mean(expected, axis=0), abs=1e-4)
    assert found["floor"]["pixcorr"] < 0.1
    # By default the pictures go through 256 pixels, as in MindEye2, which smooths the noise away.
    assert score("images", tmp_path / "decoded", tmp_path / "true", "pixels")["ssim"] > found["ssim"] + 0.05
    (tmp_path / "decoded" / "b.png").unlink()
    assert "lacks b" in refused("score", "images", tmp_path / "decoded", tmp_path / "true")
