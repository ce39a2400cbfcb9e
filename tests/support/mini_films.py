"""CC2017 and fMRI-WebVid in miniature, in the real layouts and dtypes. Voxels respond to the colour on screen."""

import h5py
import nibabel as nib
import numpy as np
import torch
from mini_nsd import made
from PIL import Image

from fmri_decode.io.scans.flat_map import visual_vertices
from fmri_decode.renderers.video import stills, write_video

N_SCANS, N_RESPONSIVE, N_CORTEX = 30, 12, 30
SEGMENTS = [f"seg{n}" for n in range(1, 11)] + ["test1", "test2"]
WEIGHTS = np.random.default_rng(0).normal(size=(3, 40))


def film(name):
    """(N_SCANS, 3): the colour of each 2 s. Shots last 2 to 5 scans, and bright ones alternate with dark."""
    rng = np.random.default_rng(list(name.encode()))
    colours = rng.integers(10, 90, (N_SCANS, 3)) + 150 * (np.arange(N_SCANS)[:, None] % 2)
    return np.repeat(colours, rng.integers(2, 6, N_SCANS), axis=0)[:N_SCANS]


def flat(colour, size=(32, 18)):
    return Image.new("RGB", size, tuple(map(int, colour)))


def viewing(name, repeat):
    """(N_SCANS, 40). Only the first cortical columns respond, and the subcortical ones after the cortex."""
    responsive = (np.arange(40) < N_RESPONSIVE) | (np.arange(40) >= N_CORTEX)
    noise = np.random.default_rng([*name.encode(), repeat]).normal(size=(N_SCANS, 40))
    return (film(name) / 100 @ WEIGHTS * responsive + 0.05 * noise).astype(np.float32)


def run_file(root, name, repeat):
    return root / f"video_fmri_dataset/subject1/fmri/{name}/cifti/{name}_{repeat}_Atlas.dtseries.nii"


def write_cc2017(root):
    left, right = (np.isin(range(32492), np.flatnonzero(own)[:15]) for own in visual_vertices().reshape(2, -1))
    parts = [("cortex_left", left), ("cortex_right", right), ("thalamus_left", np.ones((5, 2, 1)))]
    left, right, deep = (nib.cifti2.BrainModelAxis.from_mask(mask, name, np.eye(4)) for name, mask in parts)
    for name in SEGMENTS:
        write_video(made(root / f"video_fmri_dataset/stimuli/{name}.mp4"), stills(map(flat, film(name)), [2] * N_SCANS))
        for repeat in (1, 2) if "seg" in name else (1, 2, 10):
            lead = 2 if name == "test2" else 1
            values = np.pad(viewing(name, repeat), ((lead, 4), (0, 0)), constant_values=50)
            values += 1000 + 20 * np.linspace(-1, 1, len(values))[:, None] ** 4
            axes = (nib.cifti2.SeriesAxis(0, 2, len(values)), left + right + deep)
            nib.Cifti2Image(values.astype(np.float32), axes).to_filename(made(run_file(root, name, repeat)))
    return root


def _frames(names):
    """(segments, scans, 6, height, width, 3) uint8."""
    colours = np.array([film(name) for name in names], np.uint8)
    return np.broadcast_to(colours[:, :, None, None, None], (len(names), N_SCANS, 6, 8, 8, 3)).copy()


def _parts():
    return {"train": [f"seg{n}" for n in range(1, 19)], "test": [f"test{n}" for n in range(1, 6)]}.items()


def write_mindvideo(root):
    for part, names in _parts():
        np.save(made(root / f"preprocessed/video_{part}_256_3hz.npy"), _frames(names))
        np.save(root / f"preprocessed/fmri_{part}_subject1.npy", [viewing(name, 1) for name in names])
        text = [[[f"{name} scan {scan} frame {k}" for k in range(6)] for scan in range(N_SCANS)] for name in names]
        np.save(root / f"preprocessed/text_{part}_256_3hz.npy", np.array(text, object))
    return root


def write_neuroclips(root):
    for part, names in _parts():
        frames = torch.from_numpy(_frames(names)).flatten(0, 1).permute(0, 1, 4, 2, 3) / 255
        torch.save(frames.contiguous(), made(root / f"GT_{part}_3fps.pt"))
        scans = [np.concatenate([viewing(name, repeat) for name in names]) for repeat in (1, 2)]
        torch.save(torch.from_numpy(np.stack(scans, axis=1)), root / f"subj01_{part}_fmri.pt")
        text = [f"{name} scan {scan} frame 3" for name in names for scan in range(N_SCANS)]
        torch.save(np.array(text), root / f"GT_{part}_caption.pt")
    return root


VIDEOS_PER_LIST, CANVAS = 8, (40, 60)
LISTS = {n: [100 * (1 if n == 4 else n) + k for k in range(VIDEOS_PER_LIST)] for n in range(1, 8)}
REGION = np.zeros(CANVAS, np.float32)
REGION[5:38, 3:55], REGION[14:24, 20:32] = -1, 1
REGION[14:23, 21:31] = -1


def halves(video):
    return np.random.default_rng(video).integers(0, 256, (2, 3))


def webvid_run(videos, seed):
    """(8 + 13 per video + 2, *CANVAS): the response to each half starts 8 + 13v + 5h scans in."""
    colours = np.concatenate([np.repeat([*halves(video), [0, 0, 0]], [5, 5, 3], axis=0) for video in videos])
    weights = np.random.default_rng(1).normal(size=(3, *CANVAS))
    signal = np.tensordot(np.pad(colours / 100, ((8, 2), (0, 0))), weights, 1)
    return ((500 + signal + 0.1 * np.random.default_rng(seed).normal(size=signal.shape)) * (REGION != 0)).astype(
        np.float32
    )


def webvid_file(root, subject, run):
    name = f"sub-000{subject}_task-video_run-{run}_space-fsLR_den-91k_bold.dtseries.h5"
    return root / f"fd-fmri-video-WebVid/processed-fmri/sub-000{subject}/hdf5" / name


def write_webvid(root):
    folder = root / "fd-fmri-video-WebVid"
    np.savez(made(folder / "vc_roi.npz"), images=REGION[None])
    videos = sorted({video for own in LISTS.values() for video in own})
    np.save(made(folder / "stimuli/vid2name.npy"), {np.int64(video): f"video {video}" for video in videos})
    for video in videos:
        write_video(folder / f"stimuli/{video}.mp4", stills(map(flat, halves(video)), [4, 4]))
    runs = {(1, n): own for n, own in LISTS.items()}
    runs |= {(2, 4 * (n - 1) + k + 1): own[2 * k : 2 * k + 2] for n, own in LISTS.items() for k in range(4)}
    for n, own in LISTS.items():
        made(folder / f"stimuli/condition/run{n}.txt").write_text("".join(f"{video}\n" for video in own))
    for (subject, run), own in runs.items():
        with h5py.File(made(webvid_file(root, subject, run)), "w") as file:
            file["images"] = webvid_run(own, [subject, run])
    return root
