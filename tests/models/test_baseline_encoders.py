"""The GLFA and MindVideo encoders: published shapes and keys, and their layers against NumPy."""

import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import erf, softmax

from fmri_decode.batch import Batch, DataInfo, Labels, Target
from fmri_decode.errors import UserError
from fmri_decode.lightning_modules.functional import FunctionalTask
from fmri_decode.lightning_modules.masked import MaskedTask
from fmri_decode.models.functional_alignment import FunctionalAlignment
from fmri_decode.models.glfa import GlfaEncoder
from fmri_decode.models.mindvideo import MindVideoEncoder
from fmri_decode.models.segmenters import jittered
from fmri_decode.models.space_time import resample_shots

PIXELS = torch.arange(5, 60)
MAPS = DataInfo("runs", {"a": 55, "b": 55}, 5, {}, None, flat_maps=dict.fromkeys("ab", ((8, 8), PIXELS)))
VOXELS = DataInfo("runs", {"a": 12}, 5, {}, None)
NARROW = {"patch": 4, "width": 8, "depth": 2, "heads": 2, "out_tokens": 3, "out_width": 8}


def block_shapes(prefix, width, ratio, in_time):
    linear = {"attn.qkv": (3 * width, width), "attn.proj": (width, width)}
    linear |= {name.replace("attn", "attn_temp"): shape for name, shape in linear.items() if in_time}
    linear |= {"mlp.fc1": (ratio * width, width), "mlp.fc2": (width, ratio * width)}
    linear |= dict.fromkeys(["norm1", "norm2", *["norm_temp"] * in_time], (width,))
    return {
        f"{prefix}{n}.{kind}": s if kind == "weight" else s[:1]
        for n, s in linear.items()
        for kind in ("weight", "bias")
    }


def glfa_shapes(side, patch, width, depth, kernel, n_out):
    """The keys of GLFA's trained checkpoint."""
    n, vit, mapper = (side // patch) ** 2, "fmri_encoder.transformer.", "fmri_encoder_proj.cond_state_transform."
    own = {"cls_token": (1, 1, width), "pos_embed": (1, n + 1, width), "norm.weight": (width,), "norm.bias": (width,)}
    own |= {"patch_embed.proj.weight": (width, 1, patch, patch), "patch_embed.proj.bias": (width,)}
    shapes = {vit + key: shape for key, shape in own.items()} | block_shapes("fmri_encoder_proj.attn.", width, 1, True)
    for number in range(depth):
        shapes |= block_shapes(f"{vit}blocks.{number}.", width, 4, False)
    return shapes | {
        f"{mapper}channel_mapper.0.weight": (5 * (n + 1) // 4, 5 * (n + 1)),
        f"{mapper}channel_mapper.1.weight": (n_out, 5 * (n + 1) // 4),
        f"{mapper}projection.weight": (width, width),
        f"{mapper}fc.weight": (width, width),
        "func_align_layer.weight": (1, 1, 1, side, side, kernel**2),
        "func_align_layer.global_align_weight": (1, 1, n, n),
    }


def mindvideo_shapes(n_patches):
    shapes = {"patch_embed.proj.weight": (8, 1, 4), "patch_embed.proj.bias": (8,), "pos_embed": (1, n_patches + 1, 8)}
    shapes |= {
        "norm.weight": (8,),
        "norm.bias": (8,),
        "cls_token": (1, 1, 8),
        "mask_token": (1, 1, 8),
        "logit_scale": (),
    }
    shapes |= {"proj_head.channel_mapper.weight": (3, 2 * n_patches)}
    shapes |= dict.fromkeys(["proj_head.projection.weight", "proj_head.fc.weight"], (8, 8))
    return shapes | block_shapes("blocks.0.", 8, 1, True) | block_shapes("blocks.1.", 8, 1, True)


def saved(path, shapes):
    torch.manual_seed(0)
    weights = {key: 0.4 * torch.randn(shape) for key, shape in shapes.items()}
    torch.save({"model": {f"module.{key}": value for key, value in weights.items()}}, path)
    return {key: value.double().numpy() for key, value in weights.items()}


def loaded(encoder_class, info, path, **options):
    encoder = encoder_class(info, weights=str(path), **NARROW, **options)
    encoder.load_pretrained()
    return encoder.eval()


class Plain:
    """The published forward passes in NumPy, straight from a checkpoint's keys."""

    def __init__(self, weights):
        self.w = weights

    def linear(self, name, x):
        return x @ self.w[f"{name}.weight"].T + self.w.get(f"{name}.bias", 0)

    def norm(self, name, x):
        z = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return z * self.w[f"{name}.weight"] + self.w[f"{name}.bias"]

    def attend(self, name, x):
        q, k, v = self.linear(f"{name}.qkv", x).reshape(*x.shape[:2], 3, 2, -1).transpose(2, 0, 3, 1, 4)
        heads = softmax(q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1]), axis=-1) @ v
        return self.linear(f"{name}.proj", heads.swapaxes(1, 2).reshape(x.shape))

    def block(self, name, x):
        """(volumes, tokens, width)."""
        x = x + self.attend(f"{name}.attn", self.norm(f"{name}.norm1", x))
        if f"{name}.norm_temp.weight" in self.w:
            x = x + self.attend(f"{name}.attn_temp", self.norm(f"{name}.norm_temp", x).swapaxes(0, 1)).swapaxes(0, 1)
        return x + self.linear(f"{name}.mlp.fc2", gelu(self.linear(f"{name}.mlp.fc1", self.norm(f"{name}.norm2", x))))

    def mapper(self, name, x):
        x = x.reshape(-1, x.shape[-1])
        for key in sorted(key for key in self.w if key.startswith(f"{name}.channel_mapper")):
            x = self.w[key] @ x
        projected = self.linear(f"{name}.projection", x)
        return projected + self.linear(f"{name}.fc", gelu(projected))


def gelu(x):
    return x * (1 + erf(x / np.sqrt(2))) / 2


def as_patches(picture):
    return picture.reshape(2, 4, 2, 4).swapaxes(1, 2).reshape(4, 16)


def aligned(picture, mixing, kernels):
    mixed = ((np.eye(4) + mixing) @ as_patches(picture)).reshape(2, 2, 4, 4).swapaxes(1, 2).reshape(8, 8) * (
        picture != 0
    )
    kernels = np.abs(kernels + (np.arange(9) == 4))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(mixed, 1), (3, 3)).reshape(8, 8, 9)
    return (windows * kernels).sum(-1) / kernels.sum(-1) * (picture != 0)


def test_glfa_from_a_published_file_equals_numpy(tmp_path):
    extras = {"fmri2clip.dim_mapper.weight": (8, 8), "logit_scale": ()}
    w = saved(tmp_path / "glfa.pth", glfa_shapes(8, 4, 8, 2, 3, 3) | extras)
    scans, plain, vit = torch.randn(5, 55), Plain(w), "fmri_encoder.transformer"
    pictures = np.zeros((5, 64))
    pictures[:, PIXELS] = scans
    warp = w["func_align_layer.global_align_weight"][0, 0], w["func_align_layer.weight"][0, 0, 0]
    patches = np.stack([as_patches(aligned(picture.reshape(8, 8), *warp)) for picture in pictures])
    x = patches @ w[f"{vit}.patch_embed.proj.weight"].reshape(8, 16).T + w[f"{vit}.patch_embed.proj.bias"]
    x = np.concatenate([np.tile(w[f"{vit}.cls_token"], (5, 1, 1)), x], axis=1) + w[f"{vit}.pos_embed"]
    x = plain.norm(f"{vit}.norm", plain.block(f"{vit}.blocks.1", plain.block(f"{vit}.blocks.0", x)))
    expected = plain.mapper("fmri_encoder_proj.cond_state_transform", plain.block("fmri_encoder_proj.attn", x))
    features = loaded(GlfaEncoder, MAPS, tmp_path / "glfa.pth", side=8, alignment_kernel=3)([scans], ["a"])
    np.testing.assert_allclose(features.shots(torch.tensor([5]))[0].detach(), expected, atol=1e-3)
    np.testing.assert_allclose(features.pooled.detach(), x[:, 0], atol=1e-4)


def test_mindvideo_from_a_published_file_equals_numpy(tmp_path):
    w = saved(tmp_path / "model.pth", mindvideo_shapes(4))
    scans, plain = torch.randn(2, 12), Plain(w)
    patches = np.pad(scans, ((0, 0), (0, 4)), "wrap").reshape(2, 4, 4)
    x = patches @ w["patch_embed.proj.weight"][:, 0].T + w["patch_embed.proj.bias"] + w["pos_embed"][:, 1:]
    expected = plain.mapper("proj_head", plain.norm("norm", plain.block("blocks.1", plain.block("blocks.0", x))))
    features = loaded(MindVideoEncoder, VOXELS, tmp_path / "model.pth")([scans], ["a"])
    np.testing.assert_allclose(features.shots(torch.tensor([2]))[0].detach(), expected, atol=1e-3)


def test_pretraining_files_load_without_their_decoders(tmp_path):
    vit = {key[13:]: shape for key, shape in glfa_shapes(8, 4, 8, 2, 3, 3).items() if key.startswith("fmri_encoder.")}
    w = saved(tmp_path / "glfa.pth", vit | {"transformer.decoder_pred.weight": (3, 3), "transformer.mask_token": (8,)})
    encoder = loaded(GlfaEncoder, MAPS, tmp_path / "glfa.pth", side=8, n_scans=None)
    np.testing.assert_allclose(encoder.vit.cls_token.detach(), w["transformer.cls_token"])
    w = saved(tmp_path / "model.pth", {key: s for key, s in mindvideo_shapes(2).items() if "proj_head" not in key})
    positions = loaded(MindVideoEncoder, VOXELS, tmp_path / "model.pth").trunk.pos_embed
    np.testing.assert_allclose(positions, w["pos_embed"][:, [0, 1, 1, 2, 2]])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"blocks.1.norm2.bias": None}, "lacks blocks.1.norm2.bias"),
        ({"proj_head.fc.weight": (8, 9)}, "proj_head.fc.weight has shape (8, 9)"),
        ({"blocks.2.norm1.bias": (8,)}, "no place for blocks.2.norm1.bias"),
    ],
)
def test_a_key_that_is_missing_misshapen_or_left_over_is_an_error(tmp_path, change, cause):
    saved(
        tmp_path / "model.pth",
        {key: shape for key, shape in (mindvideo_shapes(4) | change).items() if shape is not None},
    )
    with pytest.raises(UserError, match=re.escape(cause)):
        loaded(MindVideoEncoder, VOXELS, tmp_path / "model.pth")


def test_glfa_at_full_size_has_the_published_shapes():
    info = DataInfo("runs", {"a": 55}, 5, {}, None, flat_maps={"a": ((256, 256), PIXELS)})
    with torch.device("meta"):
        encoder = GlfaEncoder(info, alignment_kernel=13)
    published = glfa_shapes(256, 16, 1024, 24, 13, 77)
    assert published["fmri_encoder_proj.cond_state_transform.channel_mapper.0.weight"] == (321, 1285)
    assert sorted(tuple(value.shape) for value in encoder.state_dict().values()) == sorted(published.values())


def test_positions_have_the_column_half_first():
    positions = GlfaEncoder(MAPS, side=8, **NARROW).vit.pos_embed[0]
    first = [np.sin(1), np.sin(0.01), np.cos(1), np.cos(0.01)]
    np.testing.assert_allclose(positions[[0, 2, 3]], [[0] * 8, [*first, 0, 0, 1, 1], [0, 0, 1, 1, *first]], atol=1e-6)


def test_alignment_starts_as_almost_the_identity():
    maps = torch.randn(2, 1, 32, 32)
    torch.testing.assert_close(FunctionalAlignment(32, 16, 13)(maps), maps, atol=0.01, rtol=0)


def test_checkpointing_changes_no_gradient():
    gradients = []
    for checkpointing in (False, True):
        torch.manual_seed(0)
        encoder = MindVideoEncoder(VOXELS, checkpointing=checkpointing, dropout=0.3, **NARROW)
        encoder([torch.randn(5, 12)], ["a"]).shots(torch.tensor([2, 3])).square().sum().backward()
        gradients.append([parameter.grad for parameter in encoder.parameters()])
    torch.testing.assert_close(*gradients)


def test_shots_are_resampled_each_from_its_own_scans():
    resampled = resample_shots(torch.arange(7.0)[:, None], torch.tensor([1, 2, 4]), 2)
    assert resampled[..., 0].tolist() == [[0, 0], [1, 2], [3.5, 5.5]]


def test_the_alignment_losses():
    encoder = GlfaEncoder(MAPS, side=8, alignment_kernel=3, **NARROW)
    torch.nn.init.normal_(encoder.alignment.weight)
    batch = Batch(["a", "b", "b"], [""] * 3, [2.0] * 3, list(torch.randn(3, 2, 55)))
    features = encoder(batch.scans, batch.subjects)
    labels = Labels(torch.tensor([2, 2, 2]), [None] * 3, {}, [0] * 3, pairing=[7, 7, 8])
    found = FunctionalTask(MAPS, encoder).losses(features, batch, labels)
    warped = features.extras["aligned_maps"].flatten(1)[:, PIXELS]
    torch.testing.assert_close(found["drift"], (warped - torch.cat(batch.scans)).square().mean())
    torch.testing.assert_close(found["subjects"], (warped[:2] - warped[2:4]).square().mean())


def test_masked_pretraining_cannot_see_what_it_predicts():
    encoder = MindVideoEncoder(DataInfo("runs", {"a": 31}, 5, {}, None), **NARROW)
    task, scans = MaskedTask(VOXELS, encoder, width=8, depth=1, heads=2), torch.randn(1, 31, requires_grad=True)
    features, batch = encoder([scans], ["a"]), Batch(["a"], [""], [2.0], [scans])
    predicted, true = task._hidden_patches(features, batch, torch.tensor([1]))
    (seen,) = torch.autograd.grad(predicted.sum(), features.tokens)
    visible = seen[0].any(dim=1)
    assert visible.sum() == 2
    assert sorted(true[0].tolist()) == sorted(encoder.patches(scans)[0, ~visible].tolist())


def test_an_undivided_clip_takes_the_labels_of_its_longest_shot():
    target = Target(torch.arange(4.0), torch.arange(4))
    labels = Labels(torch.tensor([1, 3, 2, 2]), list("abcd"), {"x": target}, [0, 0], [()] * 4).undivided([4, 4])
    assert (labels.shot_lengths.tolist(), labels.captions, labels.targets["x"].ids.tolist()) == (
        [4, 4],
        ["b", "c"],
        [1, 2],
    )


@given(st.sets(st.integers(1, 19)), st.integers(1, 2), st.integers(0, 99))
def test_jitter_moves_every_cut_and_keeps_it_inside(cuts, shift, seed):
    moved = jittered(torch.tensor(sorted(cuts), dtype=torch.long), 20, shift, seed).tolist()
    options = [{max(1, cut - shift), min(19, cut + shift)} for cut in cuts]
    assert moved == sorted(set(moved))
    assert set(moved) <= set().union(*options)
    assert all(own & set(moved) for own in options)
