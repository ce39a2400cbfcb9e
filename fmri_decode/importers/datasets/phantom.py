"""`prepare phantom` simulates subjects who watch multi-shot runs and single pictures."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fmri_decode.errors import UserError
from fmri_decode.importers.datasets.phantom_brain import Brain, feature_maps
from fmri_decode.importers.datasets.phantom_scenes import COMBINATIONS, Scene
from fmri_decode.importers.events.timeline import tile_run
from fmri_decode.io.progress import steps
from fmri_decode.preprocessing.cleaning import clean_run
from fmri_decode.store import (
    Recording,
    Split,
    Stimulus,
    StoredShot,
    StoreWriter,
    VoxelLayout,
    content_key,
    create_store,
)

TR = 2.0
LAG = 5.0
SCANS_PER_RUN = 123
SHOT_SECONDS = (8.0, 18.0)
BLANK_SHARE = 0.15
REPEATS = 2
N_TEST_ONLY_COMBINATIONS = 8
LIMITS = {"subjects": (1, 64), "runs": (3, 1000), "pictures": (3, 20_000), "voxels": (8, 20_000)}


def prepare_phantom(
    out: Path,
    *,
    subjects: int = 2,
    runs: int = 24,
    pictures: int = 600,
    voxels: int = 600,
    noise: float = 3.0,
    seed: int = 0,
    overwrite: bool = False,
    flat_map_side: int | None = None,
    scans_per_run: int = SCANS_PER_RUN,
) -> None:
    """Simulate a store. All subjects see the same stimuli; each has 10% more voxels than the first had.

    With ``flat_map_side``, the voxels are the first pixels of a flat map of that side.
    """
    sizes = {"subjects": subjects, "runs": runs, "pictures": pictures, "voxels": voxels}
    for name, (low, high) in LIMITS.items():
        if not low <= sizes[name] <= high:
            raise UserError(f"--{name} is {sizes[name]}. Give {low} to {high:,}.")
    if seed < 0 or not 0 <= noise < np.inf:
        raise UserError("--seed and --noise must be 0 or more.")
    settings = {"importer": "phantom", **sizes, "noise": noise, "seed": seed, "lag": LAG}
    with create_store(out, settings, overwrite=overwrite, simulated=True) as writer:
        generator = _StimulusGenerator(writer, np.random.default_rng([seed, 0]))
        sample = np.stack([feature_maps(scene, scene.picture()) for scene in generator.one_of_each()])
        brains = {}
        for index in range(subjects):
            name, n_voxels = f"phantom-{index + 1}", voxels + index * max(1, voxels // 10)
            brains[name] = Brain(n_voxels, sample, noise, np.random.default_rng([seed, index + 1]))
            grid = (flat_map_side, flat_map_side) if flat_map_side else (n_voxels,)
            writer.add_subject(name, VoxelLayout(grid, np.arange(n_voxels)))
        for index in steps(range(runs), "run"):
            _add_run(generator, brains, str(index + 1), _split(index, runs), scans_per_run)
        for index in steps(range(pictures), "picture"):
            _add_trials(generator, brains, _split(index, pictures))


def _split(index: int, count: int) -> Split:
    held_out = max(1, round(count / 10))
    return "train" if index < count - 2 * held_out else "val" if index < count - held_out else "test"


@dataclass(frozen=True)
class _SimulatedStimulus:
    """This holds a scene's index in the store, its picture's key, its caption and its `feature_maps`."""

    stimulus: int
    key: int
    caption: str
    maps: np.ndarray


class _StimulusGenerator:
    """This draws new scenes and adds them to the store. A few captions occur in the test split alone."""

    def __init__(self, writer: StoreWriter, rng: np.random.Generator) -> None:
        self.writer, self.rng = writer, rng
        self._combinations = [COMBINATIONS[i] for i in rng.permutation(len(COMBINATIONS))]

    def one_of_each(self) -> list[Scene]:
        """Draw a scene for every caption, without storing any."""
        return [Scene.draw_from(combination, self.rng) for combination in COMBINATIONS]

    def show(self, split: Split, unlike: str = "") -> _SimulatedStimulus:
        """Draw and store a scene for a split, with new pixels and a caption other than ``unlike``."""
        first = 0 if split == "test" else N_TEST_ONLY_COMBINATIONS
        while True:
            scene = Scene.draw_from(self._combinations[self.rng.integers(first, len(COMBINATIONS))], self.rng)
            if scene.caption == unlike:
                continue
            image, n_known = scene.picture(), len(self.writer.picture_keys)
            if (picture := self.writer.add_picture(image)) == n_known:
                break
        labels = tuple(sorted((scene.colour, scene.shape, scene.place.split()[-1])))
        index = len(self.writer.stimuli)
        self.writer.stimuli.append(Stimulus(f"simulated-{index:05d}", (scene.caption,), picture, labels))
        return _SimulatedStimulus(index, self.writer.picture_keys[picture], scene.caption, feature_maps(scene, image))


def _add_run(generator: _StimulusGenerator, brains: dict[str, Brain], name: str, split: Split, n_scans: int) -> None:
    shown: list[_SimulatedStimulus] = []
    spans: list[tuple[float, float]] = []
    time = 0.0
    while time < n_scans * TR - LAG - 2 * TR:
        end = time + round(generator.rng.uniform(*SHOT_SECONDS), 1)
        after_blank = bool(spans) and spans[-1][1] < time
        if not spans or after_blank or generator.rng.random() > BLANK_SHARE:
            shown.append(generator.show(split, unlike=shown[-1].caption if shown else ""))
            spans.append((time, end))
        time = end
    maps = np.stack([simulated.maps for simulated in shown])
    events = [(*span, simulated.stimulus) for span, simulated in zip(spans, shown, strict=True)]
    for subject, brain in brains.items():
        scans, _ = clean_run(brain.bold(maps, spans, n_scans, TR), TR, LAG)
        keys = (content_key(scans), *(simulated.key for simulated in shown))
        start, shots = generator.writer.add_scans(subject, scans), tile_run(events, len(scans), TR)
        run = Recording(subject, name, split, start, len(scans), TR, shots, keys, signal=content_key(scans))
        generator.writer.recordings.append(run)


def _add_trials(generator: _StimulusGenerator, brains: dict[str, Brain], split: Split) -> None:
    simulated = generator.show(split)
    name, shots = generator.writer.stimuli[simulated.stimulus].name, (StoredShot(0, 0, 0, 1, simulated.stimulus),)
    for subject, brain in brains.items():
        betas = brain.betas(np.stack([simulated.maps] * REPEATS))
        start = generator.writer.add_scans(subject, betas)
        for repeat, pattern in enumerate(betas):
            keys = (content_key(pattern), simulated.key)
            generator.writer.recordings.append(Recording(subject, name, split, start + repeat, 1, None, shots, keys))
