"""This module chooses the accelerator of the CUDA tests, and compares what two runs computed.

With FMRI_DECODE_TEST_ACCELERATOR unset, the tests skip where there is no GPU. `cuda` makes a missing GPU an error, and
`cpu` runs the same bodies on CPU processes, which checks the tests themselves.
"""

import multiprocessing
import os

import processes
import pytest
import torch

ASKED = os.environ.get("FMRI_DECODE_TEST_ACCELERATOR")
ACCELERATOR = ASKED or "cuda"
if ACCELERATOR not in ("cuda", "cpu"):
    pytest.fail(f"FMRI_DECODE_TEST_ACCELERATOR is {ASKED!r}. Set it to cuda or cpu.", pytrace=False)
if ASKED == "cuda" and not torch.cuda.is_available():
    pytest.fail("torch finds no CUDA GPU. Check `nvidia-smi`, and that torch is a CUDA build.", pytrace=False)

ON_DEVICE = ["--trainer.accelerator", ACCELERATOR]
FP32 = ["--trainer.precision", "32-true"]
TRAINING_STEP = "fmri_decode.lightning_modules.multitask:MultiTask.training_step"
BEFORE_CLIPPING = "fmri_decode.lightning_modules.multitask:MultiTask.configure_gradient_clipping"
# Two batches of three, in which a process may lack a subject, and one of one, in which it has nothing. The rate is
# tiny because Adam would turn rounding errors in gradients near 0 into whole steps.
N_STEPS = 3
UNEVEN = ["--data.batch_size", 3, "--data.samples_per_epoch", 7, "--trainer.max_steps", N_STEPS]
UNEVEN += ["--model.learning_rate", 1e-9]
# Each device draws other numbers for these, and `processes.no_dropout` does not reach them.
WITHOUT_NOISE = {
    "mindshot-small": [
        *("--model.encoder", "{voxel_dropout: 0, scan_noise: 0, sample_noise: 0}"),
        *("--model.tasks.boundary.segmenter.dropout", 0, "--model.tasks.caption.tokens_per_step", 60),
    ],
    "synmind": ["--model.tasks.visual.prior.dropout", 0],
}


def needs_gpus(n):
    lacks = ACCELERATOR == "cuda" and torch.cuda.device_count() < n
    return pytest.mark.skipif(lacks, reason=f"needs {n} CUDA GPU{'s' * (n > 1)}; see `make test-cuda`")


def record_gradients(case, name, run, *options, ranks=1):
    """Fit in fp32, and give for each rank and step the gradients by parameter."""
    command = case.fit(run, *WITHOUT_NOISE.get(name, []), *UNEVEN, *FP32, *options)
    record = processes.record(BEFORE_CLIPPING, folder := run.with_name(f"{run.name}-gradients"), processes.gradients)
    processes.succeed(command, processes.no_dropout, no_tf32, record, ranks=ranks)
    return [
        [torch.load(folder / f"{rank}-{step}.pt", map_location="cpu") for step in range(N_STEPS)]
        for rank in range(ranks)
    ]


def no_tf32():
    """By default cuDNN keeps ten bits of each fp32 factor in convolutions and LSTMs."""
    torch.backends.cudnn.allow_tf32 = False


def assert_close(found, expected, tolerance=1e-3):
    """Compare tensors by name, each by its norm. The order of a GPU's sums can spoil single values near 0."""
    assert [name for name in found if found[name] is None] == [name for name in expected if expected[name] is None]
    norms = {name: tensor.norm() for name, tensor in expected.items() if tensor is not None}
    assert sum(norm > 0 for norm in norms.values()) > 10
    floor = 0.01 * max(norms.values())
    errors = {name: float((found[name] - expected[name]).norm() / (norm + floor)) for name, norm in norms.items()}
    wrong = {name: error for name, error in errors.items() if not error < tolerance}
    assert not wrong, f"these differ by more than {tolerance} of their norm: {wrong}"


def use_new_interpreters(monkeypatch):
    """CUDA cannot start in a fork of a process that has looked for a GPU, as some libraries do on import."""
    monkeypatch.setattr(processes, "CONTEXT", multiprocessing.get_context("spawn"))
