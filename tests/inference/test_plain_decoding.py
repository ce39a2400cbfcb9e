"""A recipe decodes without Lightning, and gives what the model that was trained gives."""

import inspect
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from places import RELEASED

from fmri_decode import Decoder
from fmri_decode.checkpoints.checkpoint import Checkpoint
from fmri_decode.errors import UserError
from fmri_decode.inference.model import TRAINING_OPTIONS, DecodingModel, decodes_without_lightning
from fmri_decode.lightning_modules.multitask import MultiTask

RECIPES = ["1/recipes/video-small.ckpt", "1/recipes/image-small", "2/film"]
SLOW_TO_IMPORT = ["lightning", "torchmetrics", "transformers", "matplotlib", "scipy.stats", "torch._dynamo"]
PROGRAM = """
import sys
import numpy as np
from fmri_decode import Decoder

for source in sys.argv[1:]:
    decoder = Decoder.load(source)
    subject, n_voxels = next(iter(decoder.subjects.items()))
    assert any(shot.caption for shot in decoder.decode(np.random.default_rng(0).normal(size=(60, n_voxels)), subject))
print(*sys.modules)
"""


def test_a_recipe_decodes_with_no_library_that_is_slow_to_import():
    command = [sys.executable, "-c", PROGRAM, *(RELEASED / name for name in RECIPES)]
    imported = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split()
    assert "torch" in imported
    assert not set(SLOW_TO_IMPORT) & set(imported)


@pytest.mark.parametrize("name", RECIPES)
def test_the_plain_model_decodes_exactly_as_the_lightning_module(name, monkeypatch):
    def decoded(model_class):
        decoder = Decoder.load(RELEASED / name)
        assert type(decoder._model) is model_class
        subject, n_voxels = next(iter(decoder.subjects.items()))
        shots = decoder.decode(np.random.default_rng(0).normal(size=(60, n_voxels)), subject)
        return [vars(shot) | {"picture": shot.picture and shot.picture.tobytes()} for shot in shots]

    plain = decoded(DecodingModel)
    monkeypatch.setattr("fmri_decode.api.decodes_without_lightning", lambda _: False)
    np.testing.assert_equal(plain, decoded(MultiTask))


def test_each_option_of_the_model_is_for_training_alone_or_has_the_same_default_in_decoding():
    full, plain = (
        {name: parameter.default for name, parameter in inspect.signature(model_class).parameters.items()}
        for model_class in (MultiTask, DecodingModel)
    )
    assert {name: default for name, default in full.items() if name not in TRAINING_OPTIONS} == plain


def test_what_the_plain_model_does_not_know_is_left_to_the_lightning_module():
    checkpoint = Checkpoint.read(RELEASED / RECIPES[0])
    config, weights = checkpoint.config["model"], checkpoint.weights
    assert decodes_without_lightning(checkpoint)
    for change in ({"tasks": config["tasks"] | {"ridge": {"name": "ridge"}}}, {"later_option": 1}):
        assert not decodes_without_lightning(replace(checkpoint, config={"model": config | change}))
    assert not decodes_without_lightning(replace(checkpoint, weights=weights | {"weights.raw.loss": 0}))


def test_the_plain_model_refuses_an_unknown_option_of_its_task_and_missing_weights():
    checkpoint = Checkpoint.read(RELEASED / RECIPES[0])
    with pytest.raises(UserError, match="does not fit the model"):
        Decoder(replace(checkpoint, weights={}), None, None, "cpu")
    checkpoint.config["model"]["tasks"]["evidence"]["later_option"] = 1
    with pytest.raises(UserError, match="has no option 'later_option'"):
        Decoder(checkpoint, None, None, "cpu")
