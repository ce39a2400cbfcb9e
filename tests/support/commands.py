"""Calling `decode-cli` as a user would, in this process."""

import contextlib
import io
import json

from fmri_decode.cli import main


def call(arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
    return status, out.getvalue(), err.getvalue()


def cli(*arguments):
    """The standard output of a command that must succeed."""
    status, out, err = call(arguments)
    assert not status, err
    return out


def refused(*arguments):
    """The one message of a command that must fail."""
    status, _, err = call(arguments)
    assert status == 1, err
    assert "Traceback" not in err
    assert err.count("decode-cli: ") == 1, err
    return err.partition("decode-cli: ")[2]


def fit_command(config, store, run, *options):
    configs = [part for name in config for part in ("--config", name)]
    return ["fit", *configs, "--data.store", store, "--trainer.default_root_dir", run, *options]


def fit(config, store, run, *options):
    """``config`` lists presets and overlays. Returns the best checkpoint."""
    cli(*fit_command(config, store, run, *options))
    return run / "checkpoints" / "best.ckpt"


def predict_command(checkpoint, store, out, *options):
    return ["predict", "--ckpt_path", checkpoint, "--data.store", store, "--out", out, *options]


def predict(checkpoint, store, out, *options):
    cli(*predict_command(checkpoint, store, out, *options))
    return out


def evaluate(folder, store, text_model=None, *more):
    """The content of metrics.json. ``more`` are further metrics and options."""
    captions = json.dumps({"name": "captions", "embedder": {"model": text_model}} if text_model else "captions")
    cli("evaluate", folder, "--store", store, "--metrics", "shots", "pixels", captions, *more)
    return json.loads((folder / "metrics.json").read_text())


def score(kind, predicted, true, *metrics):
    """``metrics`` are names, or dicts of a name and options."""
    return json.loads(
        cli("score", kind, predicted, true, *(["--metrics", *map(json.dumps, metrics)] if metrics else []))
    )
