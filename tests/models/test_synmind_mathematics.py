"""SynMind's equations against NumPy, and its prior against a known distribution."""

import numpy as np
import pytest
import torch
from scipy.special import expit, log_softmax, softmax

from fmri_decode.batch import Batch, DataInfo, Features, Labels, Target
from fmri_decode.lightning_modules.labels import LabelsTask
from fmri_decode.lightning_modules.semantic import SemanticTask
from fmri_decode.lightning_modules.visual import VisualTask
from fmri_decode.models import losses
from fmri_decode.models.encoders import MlpEncoder
from fmri_decode.models.priors import TransformerPrior
from fmri_decode.predictions import DecodedShot

N = 6
SHAPES = {"text": (3, 8), "image": (4, 8), "latent": (4, 9, 9)}
INFO = DataInfo("trials", {"a": 5}, 2, SHAPES, "cat", ["cat", "dog", "cup"])
PRIOR = {"name": "transformer", "depth": 1, "heads": 2, "head_width": 4}


@pytest.fixture
def case():
    torch.manual_seed(0)
    pooled = torch.randn(N, 7)
    targets = {name: Target(torch.randn(N, *shape), torch.arange(N)) for name, shape in SHAPES.items()}
    objects = [("cat",), ("dog", "cup"), (), ("cup", "unseen"), ("cat",), ("dog",)]
    labels = Labels(torch.ones(N, dtype=torch.long), ["cat"] * N, targets, [0] * N, objects)
    return Features(pooled[:, None], pooled), Batch(["a"] * N, [""] * N, [None] * N, list(pooled[:, None])), labels


def outputs_of(module):
    """A list that gains the (arguments, output) of each call, as NumPy arrays."""
    calls = []
    module.register_forward_hook(
        lambda _, args, out: calls.append(([a.detach().numpy() for a in args], out.detach().numpy()))
    )
    return calls


def unit(x):
    x = np.reshape(x, (len(x), -1))
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def test_equation_2(case):
    task = LabelsTask(INFO, MlpEncoder(INFO, width=7))
    p = expit(task.classifier(case[0].pooled).detach().numpy())[[0, 1, 3, 4, 5]]
    y = np.array([[1, 0, 0], [0, 1, 1], [0, 0, 1], [1, 0, 0], [0, 1, 0]])
    expected = -(y * np.log(p) + (1 - y) * np.log(1 - p)).sum(axis=1).mean()
    assert task.losses(*case)["bce"].item() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("share", "progress", "n_blended"), [(0, 0, 1), (1, 0.3, 2), (1, 0.4, 1)])
def test_equations_3_to_6(case, share, progress, n_blended):
    case[1].progress = progress
    task = SemanticTask(INFO, MlpEncoder(INFO, width=7), prior=PRIOR, temperature=0.1, mixco=share)
    mlp, prior = outputs_of(task.mlp), outputs_of(task.prior)
    found = task.losses(*case)
    ((mixed,), tokens), ((condition, _, _), denoised) = mlp[0], prior[0]
    # Eq. 4: recover each row's blend from what the MLP was given.
    alpha = np.linalg.lstsq(case[0].pooled.numpy().T, mixed.T)[0].T
    np.testing.assert_allclose(alpha.sum(axis=1), 1, atol=1e-4)
    assert ((alpha > 1e-4).sum(axis=1).max(), alpha.min() > -1e-4) == (n_blended, True)
    t = case[2].targets["text"].values.numpy()
    soft = alpha @ softmax(unit(t) @ unit(t).T / 0.1, axis=1)
    blended = np.tensordot(alpha, t, 1)
    np.testing.assert_allclose(condition, tokens.reshape(t.shape), atol=1e-6)
    expected = {
        "softclip": -(soft * log_softmax(unit(tokens) @ unit(t).T / 0.1, axis=1)).sum(axis=1).mean(),
        "mse": ((blended - condition) ** 2).mean(),
        "prior": ((t - denoised) ** 2).mean(),
    }
    assert {name: loss.item() for name, loss in found.items()} == pytest.approx(expected, abs=1e-3)


def test_centred_softclip_takes_its_cosines_about_the_training_mean(case):
    task = SemanticTask(INFO, MlpEncoder(INFO, width=7), prior=None, temperature=0.1, centred=True, mixco=0)
    mean, mlp = task.mean.value.normal_().numpy(), outputs_of(task.mlp)
    found = task.losses(*case)["softclip"].item()
    brain, true = unit(mlp[0][1]), unit(case[2].targets["text"].values.numpy() - mean)
    terms = softmax(true @ true.T / 0.1, axis=1) * log_softmax(brain @ true.T / 0.1, axis=1)
    assert found == pytest.approx(-terms.sum(axis=1).mean(), abs=1e-4)


@pytest.mark.parametrize(
    ("output", "residual", "is_regressed"),
    [("sampled", False, False), ("regressed", False, True), ("sampled", True, True)],
)
def test_which_outputs_of_an_untrained_prior_are_the_regressed_tokens(case, output, residual, is_regressed):
    prior = PRIOR | {"residual": residual, "sampling_steps": 2}
    task = SemanticTask(INFO, MlpEncoder(INFO, width=7), prior=prior, output=output)
    shots, mlp = [DecodedShot(0, 1) for _ in range(N)], outputs_of(task.mlp)
    with torch.no_grad():
        task.decode(*case[:2], case[2].shot_lengths, shots)
    assert np.allclose([shot.embeddings["text"].ravel() for shot in shots], mlp[0][1]) == is_regressed


def test_a_residual_prior_starts_from_the_error_of_the_regression():
    condition, target = torch.randn(2, N, 3, 8)
    loss = TransformerPrior(3, 8, depth=1, residual=True).loss(condition, target)
    assert loss.item() == pytest.approx((target - condition).square().mean().item())


@pytest.mark.parametrize("n_steps", [2, 5, 7, 50])
def test_a_sampling_step_is_ddims_and_finite_however_long(n_steps):
    prior, (clean, noisy, noise) = TransformerPrior(3, 8, depth=1, sampling_steps=n_steps), torch.randn(3, 2, 3, 8)
    assert prior.eval().sample(clean, [0, 1]).isfinite().all()
    prior.scheduler.alphas_cumprod = prior.scheduler.alphas_cumprod.double()
    for timestep in prior.scheduler.timesteps.tolist():
        expected = prior.scheduler.step(clean.double(), timestep, noisy.double(), eta=1.0, variance_noise=noise)
        torch.testing.assert_close(prior._step_back(clean, noisy, noise, timestep), expected.prev_sample.float())


def test_equation_7(case):
    names = {"tokens": "image", "latent": "latent", "features": "image"}
    task = VisualTask(INFO, MlpEncoder(INFO, width=7), prior=PRIOR, channels=(4, 4), mixco=0, **names)
    prior, latent, features = (outputs_of(m) for m in (task.prior, task.latent_head, task.projector))
    found = task.losses(*case)
    image, picture = (case[2].targets[name].values.numpy() for name in ("image", "latent"))
    soft, logits = softmax(unit(image) @ unit(image).T / 0.2, axis=1), unit(features[0][1]) @ unit(image).T / 0.2
    expected = {
        "prior": ((prior[0][1] - image) ** 2).mean(),
        "latent": np.abs(latent[0][1] - picture).mean(),
        "features": -(soft * (log_softmax(logits, axis=1) + log_softmax(logits.T, axis=1))).sum() / (2 * N),
    }
    assert {name: loss.item() for name, loss in found.items()} == pytest.approx(expected, abs=1e-4)


def test_mixco_draws_uniform_blends():
    own = losses.mixco(np.arange(2000) // 2, 1.0, 1.0, range(2000)).diagonal().numpy()
    np.testing.assert_allclose(np.quantile(own, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.04)


def test_the_prior_recovers_a_two_peaked_conditional_distribution():
    """Given c, the target is c + v or c - v, 3 times to 1, plus a little noise. A regression would give neither."""
    torch.manual_seed(0)
    prior = TransformerPrior(1, 32, depth=1, heads=4, head_width=8, ratio=2, timesteps=100, sampling_steps=50)
    conditions, v = torch.randn(2, 1, 32), torch.randn(32).sign() / 2
    optimizer = torch.optim.Adam(prior.parameters(), 5e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 800)
    for _ in range(800):
        condition = conditions[torch.randint(2, (128,))]
        signs = torch.where(torch.rand(128, 1, 1) < 0.75, 1, -1)
        optimizer.zero_grad()
        prior.loss(condition, condition + signs * v + 0.05 * torch.randn(128, 1, 32)).backward()
        optimizer.step()
        schedule.step()
    for condition in conditions:
        offsets = (prior.eval().sample(condition.expand(400, 1, 32), range(400)) - condition)[:, 0]
        along = offsets @ v / (v @ v)
        assert (along > 0).float().mean().item() == pytest.approx(0.75, abs=0.08)
        assert ((along.abs() - 1).abs() < 0.2).float().mean() > 0.95
        assert (offsets - along[:, None] * v).std() < 0.1


def test_a_sample_depends_on_its_own_row_and_seed_alone():
    torch.manual_seed(0)
    prior, condition = TransformerPrior(3, 8, depth=1, sampling_steps=4).eval(), torch.randn(3, 3, 8)
    together = prior.sample(condition, [5, 6, 7])
    torch.testing.assert_close(prior.sample(condition[1:2], [6]), together[1:2], atol=1e-4, rtol=0)
    assert not torch.allclose(prior.sample(condition[1:2], [7]), together[1:2], atol=1e-2)


@pytest.mark.parametrize("causal", [True, False])
def test_a_causal_prior_does_not_see_later_tokens(causal):
    prior = TransformerPrior(3, 8, depth=2, causal=causal, positions=True)
    condition, noisy = torch.randn(1, 3, 8), torch.randn(1, 3, 8, requires_grad=True)
    prior(condition, noisy, torch.tensor([5]))[0, 1].square().sum().backward()
    assert noisy.grad[0].any(dim=1).tolist() == [True, True, not causal]
