"""These are the metrics that each command computes by default, and the reader of `--metrics`."""

from collections.abc import Sequence
from typing import Any

from fmri_decode.configs import parse_yaml

PICTURE_METRICS = ["pixels", "alexnet", "inception", "clip", "effnet", "swav"]
VIDEO_METRICS = ["frames", "frame_n_way", "video_n_way"]
SCORE_METRICS = {"captions": ["ngrams", "chair"], "images": PICTURE_METRICS, "videos": VIDEO_METRICS}
TEST_METRICS = ["shots", "captions", "ngrams", "chair"]
# Those that need no download beyond the small presets' own.
LIGHT_METRICS = ["identification", "shots", "captions", "ngrams", "pixels"]
EVALUATE_METRICS = ["identification", *TEST_METRICS, "clip_text", *PICTURE_METRICS, "retrieval", *VIDEO_METRICS]
METRICS_HELP = "registered names, YAML with a name and options, or `all`"


def metric_specs(metrics: Sequence[Any]) -> list[Any]:
    """Read each value of `--metrics` as a name, or as YAML with a name and options."""
    return [
        parse_yaml(metric, "--metrics") if isinstance(metric, str) else metric
        for metric in ([metrics] if isinstance(metrics, str) else metrics)
    ]
