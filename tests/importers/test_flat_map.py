import cv2
import lab
import nibabel as nib
import numpy as np
import pytest
from commands import cli, refused
from hypothesis import given, settings
from hypothesis import strategies as st

from fmri_decode.io.scans.flat_map import N_VERTICES, cifti_map, region_map, visual_vertices
from fmri_decode.store import Store


@settings(max_examples=15)
@given(st.integers(0, 1000), st.integers(30, 700), st.integers(30, 700))
def test_resizing_is_opencvs(seed, height, width):
    rng = np.random.default_rng(seed)
    region, picture = rng.random((height, width)) < 0.5, rng.normal(size=(height, width))
    box, flat_map = region_map(region)
    inside = cv2.resize(1.0 * region[box], (256, 256), interpolation=cv2.INTER_NEAREST) > 0
    assert flat_map.layout.indices.tolist() == np.flatnonzero(inside).tolist()
    expected = cv2.resize(picture[box], (256, 256))[inside]
    np.testing.assert_allclose(flat_map(picture[box].reshape(1, -1))[0], expected, atol=1e-3)


def test_the_published_figures(real_data):
    image = nib.load(real_data / "cifti/ones.dscalar.nii")
    flat_map = cifti_map(image.header.get_axis(1))
    assert visual_vertices().sum() == 8921
    assert len(flat_map.layout.indices) == 31_198
    assert np.quantile(flat_map(np.asarray(image.dataobj)), [0.01, 1]) == pytest.approx(1)


def test_real_cortex_is_thinnest_in_the_middle_where_v1_is(real_data):
    """This file has another set of vertices than the standard one, so its own indices must be used."""
    image = nib.load(real_data / "cifti/Conte69.MyelinAndCorrThickness.32k_fs_LR.dtseries.nii")
    flat_map = cifti_map(image.header.get_axis(1))
    thickness, columns = flat_map(np.asarray(image.dataobj))[1], flat_map.layout.indices % 256
    assert thickness[abs(columns - 110) < 30].mean() < thickness[abs(columns - 110) > 60].mean() - 0.3


def test_prepare_runs_puts_each_hemisphere_on_its_own_side(tmp_path):
    left, right = (nib.cifti2.BrainModelAxis.from_mask(np.ones(N_VERTICES), f"cortex_{s}") for s in ("left", "right"))
    signals = np.random.default_rng(0).normal(size=(6, 2)).astype(np.float32)
    axes = (nib.cifti2.SeriesAxis(0, 2, 6), right + left)
    nib.Cifti2Image(np.repeat(signals, N_VERTICES, axis=1), axes).to_filename(tmp_path / "run.dtseries.nii")
    manifest = lab.write_table(tmp_path / "runs.tsv", [{"subject": "a", "run": 1, "bold": "run.dtseries.nii"}])
    cli("prepare", "runs", manifest, "--flat_map", "--lag", 0, "--out", tmp_path / "store.h5")
    scans = Store(tmp_path / "store.h5").scans("a", 0, 6)
    columns = cifti_map(left + right).layout.indices % 256
    for signal, pixels in ((signals[:, 1], columns < 108), (signals[:, 0], columns > 111)):
        expected = lab.cleaned(signal[:, None])
        assert scans[:, pixels].any(axis=0).mean() > 0.99
        pixels &= scans.any(axis=0)  # a few at the cortex's rim are sampled just outside it
        np.testing.assert_allclose(scans[:, pixels], np.tile(expected, pixels.sum()), atol=1e-3)


def test_a_volume_has_no_flat_map(manifest):
    lab.write_table(manifest, [row | {"mask": ""} for row in lab.read_table(manifest)])
    assert "not a dense CIFTI" in refused("prepare", "runs", manifest, "--flat_map", "--out", manifest.parent / "s.h5")
