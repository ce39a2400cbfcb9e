"""Two parts of the closed-form decoder: ridge beside its peers, and dividing a run beside a plain version."""

from pathlib import Path

import numpy as np
import torch
from common import race, report, seconds_of
from himalaya.kernel_ridge import KernelRidgeCV
from sklearn.linear_model import RidgeCV
from torch.nn.functional import pad

from fmri_decode.lightning_modules.ridge import PENALTIES
from fmri_decode.models.gram import CPU
from fmri_decode.models.linear.noise import Likelihood, Noise
from fmri_decode.models.linear.semi_markov import Durations
from fmri_decode.models.linear.spans import Spans
from fmri_decode.models.linear.stimulus_space import Choices
from fmri_decode.models.linear.voxel_ridge import DualRidge, ShiftedScans


def ridge(_: Path, n_rows: int = 6000, n_voxels: int = 15_000) -> None:
    """A tenth of the rows choose among 8 penalties, where RidgeCV leaves one out. All then fit every row."""
    rng, n_training = np.random.default_rng(0), n_rows * 9 // 10
    y = rng.standard_normal((n_rows, 384), np.float32)
    x = 0.01 * y @ rng.standard_normal((384, n_voxels), np.float32)
    x += rng.standard_normal(x.shape, np.float32)
    penalties, scans, targets = n_voxels * np.array(PENALTIES, np.float32), torch.from_numpy(x), torch.from_numpy(y)
    fitted = {}

    def ours() -> None:
        solver = DualRidge(ShiftedScans(scans, [n_rows]), targets, torch.ones(n_voxels), CPU)
        predicted = solver.predict(torch.arange(n_rows) >= n_training, penalties.tolist())
        errors = (predicted + targets[:n_training].mean(dim=0) - targets[n_training:]).square().sum(dim=(1, 2))
        weight, bias = solver.solve(torch.ones(n_rows, dtype=torch.bool), float(penalties[errors.argmin()]))
        fitted["ours"] = (scans[:100] @ weight + bias).numpy()

    def with_scikit_learn() -> None:
        fitted["scikit-learn"] = RidgeCV(penalties).fit(x, y).predict(x[:100])

    def with_himalaya() -> None:
        split = [(np.arange(n_training), np.arange(n_training, n_rows))]
        model = KernelRidgeCV(penalties, cv=split, fit_intercept=True, warn=False, solver_params={"local_alpha": False})
        fitted["himalaya"] = model.fit(x, y).predict(x[:100])

    our_seconds = seconds_of(ours)
    for name, peer in (("scikit-learn", with_scikit_learn), ("himalaya", with_himalaya)):
        report(f"ridge, {n_rows:,} x {n_voxels:,}, against {name}", seconds_of(peer), our_seconds, 5)
        np.testing.assert_allclose(fitted["ours"], fitted[name], atol=2e-3)


def divide(_: Path, n_scans: int = 900, n_captions: int = 8000, width: int = 64) -> None:
    """Shots last 3 to 32 scans, so spans of up to 64 are tried. The plain version scores each length all at once."""
    torch.manual_seed(0)
    lengths, expected = torch.randint(3, 33, (n_scans // 3,)), 0.25 * torch.randn(n_captions, width)
    shown = expected[torch.randint(n_captions, lengths.shape)].repeat_interleave(lengths, 0)[:n_scans]
    noisy, durations = shown + torch.randn_like(shown), Durations.fit([[(n, False) for n in lengths.tolist()]])
    likelihood = Likelihood(torch.zeros(width), expected, Noise(torch.eye(width), torch.full((width,), 0.01)), 1)
    choices = Choices(expected, torch.zeros(n_captions).log_softmax(dim=0), torch.zeros(n_captions, dtype=torch.bool))

    def ours() -> tuple[np.ndarray, torch.Tensor]:
        spans = Spans(likelihood, choices, noisy, 1, durations.longest)
        posterior, cuts = durations.spans(spans.log_evidence.double().numpy())
        return cuts, spans.change_probabilities(torch.from_numpy(posterior))

    def scores_by_length():
        sums = pad(noisy.cumsum(dim=0), (0, 0, 1, 0))
        for length in range(1, durations.longest + 1):
            means, counts = (sums[length:] - sums[:-length]) / length, torch.tensor([length])
            ratios, coherence = likelihood.log_ratios(means, counts), likelihood.noise.log_coherence(means, counts)
            for kind, is_of_kind in enumerate((~choices.is_blank, choices.is_blank)):
                yield length, kind, is_of_kind, ratios[:, is_of_kind] + choices.log_prior[is_of_kind], coherence

    def plain() -> tuple[np.ndarray, torch.Tensor]:
        evidence = torch.full((n_scans, durations.longest, 2), -torch.inf)
        for length, kind, _, scores, coherence in scores_by_length():
            evidence[: len(scores), length - 1, kind] = scores.logsumexp(dim=1) + coherence
        posterior, cuts = durations.spans(evidence.double().numpy())
        ending, starting = torch.zeros(2, n_scans + 1, n_captions)
        for length, kind, is_of_kind, scores, _ in scores_by_length():
            each = scores.softmax(dim=1) * torch.from_numpy(posterior[: len(scores), length - 1, kind, None]).float()
            starting[: len(scores), is_of_kind] += each
            ending[length:, is_of_kind] += each
        cut = starting.sum(dim=1)
        return cuts, (cut - (ending * starting).sum(dim=1) / cut.clamp(min=1e-12))[1:-1].clamp(0, 1)

    torch.testing.assert_close(ours(), plain(), atol=1e-3, rtol=0)
    race(f"dividing {n_scans} scans among {n_captions:,} captions", plain, ours, 10, repeats=2)
