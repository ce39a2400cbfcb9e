"""This module gives each preset a fit of two steps with tiny models, for the tests that run them all on a device."""

import json
from typing import NamedTuple

import tiny_presets
from commands import fit_command, predict_command

SMALL = ["ridge", "image-small", "video-small", "mindshot-small", "synmind-small"]
VIDEO_PAPERS = ["mindshot", "glfa", "glfa-sbp", "mindvideo", "mindvideo-sbp"]
FULL = ["image", "video", "synmind", "synmind-semantic", *VIDEO_PAPERS]
ONE_FILM = ["--data.synthesis.n_test", 1]
TWO_STEPS = ["--data.batch_size", 4, "--trainer.max_steps", 2, "--trainer.limit_val_batches", 1]


class Case(NamedTuple):
    configs: list
    store: object
    options: list

    def fit(self, run, *options):
        """Give the arguments of a fit into ``run``. Its cache is its own, so that the embedders run too."""
        cache = ["--data.cache_dir", run.parent / "cache"]
        return fit_command(self.configs, self.store, run, *self.options, *cache, *options)

    def predict(self, run, out, *options):
        return predict_command(run / "checkpoints/best.ckpt", self.store, out, *options)


def cases(folder, tiny, painters, runs, trials, webvid):
    """Give the `Case` of each preset by its name."""
    targets, synmind = tiny.mindshot[1], tiny_presets.synmind(folder, tiny, painters)
    latents = {
        **tiny_presets.feature_spaces(tiny),
        "prompt": {"model": painters.sd},
        "vae": {"model": painters.sd, "size": 16},
    }
    image = {"targets": latents, "renderer": {"steps": 2}}
    video = {"renderer": tiny_presets.SIZE | {"steps": 1, "model": painters.video}}
    return {
        "ridge": Case(tiny.ridge, runs, []),
        "image-small": Case(["image-small", targets], trials, []),
        "video-small": Case(["video-small", targets], runs, []),
        "mindshot-small": Case(tiny.mindshot, runs, TWO_STEPS),
        "image": Case(["image"], trials, ["--model", json.dumps(image)]),
        "video": Case(
            ["video", "webvid-syn", targets], webvid, ["--model", json.dumps(video), *tiny_presets.SYNTHETIC, *ONE_FILM]
        ),
        **{name: Case(configs, trials, TWO_STEPS) for name, configs in synmind.items()},
        **{
            name: Case([name, "webvid-syn"], webvid, [*tiny_presets.video_options([name], tiny, painters), *ONE_FILM])
            for name in VIDEO_PAPERS
        },
    }
