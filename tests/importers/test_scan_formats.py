"""Betas, masks and surfaces as other programs write them."""

import h5py
import lab
import nibabel as nib
import numpy as np
import pytest
import scipy.io
import studies
from commands import cli, fit, predict_command, refused
from scipy import ndimage

from fmri_decode import Decoder
from fmri_decode.errors import UserError
from fmri_decode.io.scans.masks import Mask
from fmri_decode.io.scans.volumes import Series
from fmri_decode.store import Store

BETAS = np.random.default_rng(0).normal(size=(3, 4, 5, 6)).astype(np.float32)
ROWS = BETAS.reshape(-1, 6).T


def command(folder, files, numbers=range(6), **cells):
    files = [files] * len(numbers) if isinstance(files, str) else files
    rows = [
        {"subject": "a", "betas": f, "row": n, "caption": f"thing {i}"} | cells
        for i, (f, n) in enumerate(zip(files, numbers, strict=True))
    ]
    return (
        "prepare",
        "trials",
        lab.write_table(folder / "trials.tsv", rows),
        "--out",
        folder / "store.h5",
        "--overwrite",
    )


def imported(folder, *arguments, **cells):
    cli(*command(folder, *arguments, **cells))
    store = Store(folder / "store.h5")
    return store.gather("a", np.array([trial.start for trial in store.recordings()]))


def write_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def write_afni(path, labels):
    """Short integers with a factor for each volume, as AFNI stores them."""
    factors = np.abs(BETAS).max(axis=(0, 1, 2)) / 32000
    path.with_suffix(".BRIK").write_bytes((BETAS / factors).round().astype("<i2").tobytes("F"))
    numbers = {"DATASET_RANK": [3, 6], "DATASET_DIMENSIONS": [3, 4, 5], "BRICK_TYPES": [1] * 6, "DELTA": [1.0] * 3}
    numbers |= {"BRICK_FLOAT_FACS": factors.tolist(), "IJK_TO_DICOM_REAL": np.eye(3, 4).ravel().tolist()}
    parts = [
        ("integer" if isinstance(v[0], int) else "float", k, len(v), " ".join(map(str, v))) for k, v in numbers.items()
    ]
    parts += [
        ("string", k, len(v) + 1, f"'{v}~")
        for k, v in {"BYTEORDER_STRING": "LSB_FIRST", "BRICK_LABS": "~".join(labels)}.items()
    ]
    path.write_text("".join("\ntype = {}-attribute\nname = {}\ncount = {}\n{}\n".format(*part) for part in parts))


OTHERS = {"R2": np.ones((3, 4, 5)), "noisepool": np.ones((4, 4)), "R2run": np.ones((3, 4, 5, 2))}
WRITERS = {
    "volumes.npy": lambda path: np.save(path, BETAS),
    "voxels-by-trials.npy": lambda path: np.save(path, ROWS.T),
    "TYPED.npy": lambda path: np.save(
        path, {"betasmd": BETAS, "pcnum": np.int64(2), "pcregressors": [np.ones(3)], **OTHERS}
    ),
    "TYPEA.npy": lambda path: write_hdf5(path, betasmd=BETAS, **OTHERS),
    "TYPED.hdf5": lambda path: write_hdf5(path, betasmd=ROWS.T[:, None, None], **OTHERS),
    "TYPED.mat": lambda path: scipy.io.savemat(path, {"modelmd": BETAS, **OTHERS}),
    "bucket.nii.gz": lambda path: lab.write_nifti(path, BETAS[:, :, :, None]),
    "bucket+orig.HEAD": lambda path: write_afni(path, [f"thing#{number}_Coef" for number in range(6)]),
    "lh.betas.gii": lambda path: studies.write_gifti(path, ROWS),
}


@pytest.mark.parametrize("name", WRITERS)
def test_betas_of_other_programs(tmp_path, name):
    WRITERS[name](tmp_path / name)
    np.testing.assert_allclose(imported(tmp_path, name), ROWS, atol=1e-4)


@pytest.mark.parametrize("suffix", ["nii", "img"])
def test_one_volume_for_each_trial_as_spm_writes(tmp_path, suffix):
    files = [lab.write_nifti(tmp_path / f"beta_{number}.{suffix}", BETAS[..., number]).name for number in range(6)]
    lab.write_nifti(tmp_path / "mask.nii", BETAS[..., 0] > 0)
    np.testing.assert_array_equal(imported(tmp_path, files, [0] * 6, mask="mask.nii"), ROWS[:, ROWS[0] > 0])


def test_what_is_no_beta_is_refused_by_its_cause(tmp_path):
    write_afni(tmp_path / "stats+orig.HEAD", ["Full_Fstat", *(f"thing#{number}_Coef" for number in range(5))])
    assert "Full_Fstat, a statistic" in refused(*command(tmp_path, "stats+orig.HEAD"))
    np.save(tmp_path / "wide.npy", ROWS.T)
    assert "column named voxels" in refused(*command(tmp_path, "wide.npy", range(5)))
    (tmp_path / "scan.dcm").write_bytes(bytes(128) + b"DICM")
    np.save(tmp_path / "complex.npy", ROWS * 1j)
    points = nib.gifti.GiftiDataArray(ROWS[:, :3], "pointset")
    nib.save(nib.GiftiImage(darrays=[points]), tmp_path / "pial.surf.gii")
    for name, cause in {"scan.dcm": "not supported", "complex.npy": "complex64", "pial.surf.gii": "shape"}.items():
        message = refused(*command(tmp_path, name))
        assert cause in message
        assert "damaged" not in message


def test_an_interrupted_import_of_trials_reads_no_file_twice(tmp_path, monkeypatch):
    files, read, calls = [lab.write_nifti(tmp_path / f"{n}.nii", BETAS[..., n]).name for n in range(6)], Series.read, []

    def interrupted(series, *arguments, **options):
        calls.append(series.path)
        if len(calls) == 5:
            raise MemoryError
        return read(series, *arguments, **options)

    monkeypatch.setattr(Series, "read", interrupted)
    with pytest.raises(MemoryError):
        imported(tmp_path, files, [0] * 6)
    np.testing.assert_array_equal(imported(tmp_path, files, [0] * 6), ROWS)
    assert len(calls) == 6 + 1


@pytest.mark.parametrize(("order", "shift"), [(3, 0), (3, 0.2), (1, 0.1)])
def test_an_interpolated_mask_keeps_its_region(tmp_path, order, shift):
    region = np.pad(np.ones((4, 4, 4)), 4)
    mask = Mask.read(lab.write_nifti(tmp_path / "mask.nii", ndimage.shift(region, shift, order=order)))
    assert mask.voxels.indices.tolist() == np.flatnonzero(region).tolist()


def test_a_thresholded_map_is_a_mask_and_one_that_fades_is_not(tmp_path):
    values = 4 * np.abs(BETAS[..., 0])
    mask = Mask.read(lab.write_nifti(tmp_path / "map.nii", values * (values > 2.3)))
    assert mask.voxels.indices.tolist() == np.flatnonzero(values > 2.3).tolist()
    with pytest.raises(UserError, match="Threshold it"):
        Mask.read(lab.write_nifti(tmp_path / "map.nii", values**2))


def test_equally_many_vertices_at_other_places_are_refused(tmp_path, tiny):
    studies.write_cifti(tmp_path / "a.dtseries.nii", ROWS)
    studies.write_cifti(tmp_path / "moved.dtseries.nii", ROWS + 1, np.arange(60) + 1)
    studies.write_cifti(tmp_path / "right.dtseries.nii", ROWS + 1, structure="cortex_right")
    for name in ("one_hemi-L_bold.func.gii", "two_hemi-R_bold.func.gii"):
        studies.write_gifti(tmp_path / name, ROWS + len(list(tmp_path.iterdir())))
    for pair in (
        ["a.dtseries.nii", "moved.dtseries.nii"],
        ["a.dtseries.nii", "right.dtseries.nii"],
        ["one_hemi-L_bold.func.gii", name],
    ):
        assert "these vertices" in refused(*command(tmp_path, pair, [0, 1]))
    studies.write_cifti(tmp_path / "mask.dtseries.nii", np.ones((1, 60)), np.arange(60) + 1)
    assert "other vertices" in refused(*command(tmp_path, "a.dtseries.nii", mask="mask.dtseries.nii"))
    cli(*command(tmp_path, "a.dtseries.nii"))
    model = fit(tiny.ridge, tmp_path / "store.h5", tmp_path / "run")
    with pytest.raises(UserError, match="other vertices"):
        Decoder.load(model).decode(tmp_path / "moved.dtseries.nii")
    cli(*command(tmp_path, "moved.dtseries.nii", split="test"))
    assert "other vertices" in refused(*predict_command(model, tmp_path / "store.h5", tmp_path / "out"))
