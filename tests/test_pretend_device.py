"""The pretend device refuses each kind of mistake that it is there to find, and allows what a GPU allows."""

import copy

import numpy as np
import pytest
import torch
from pretend_device import DeviceError, pretend
from torch.nn import functional

MISTAKES = {
    "adding": (lambda x: x + torch.ones(4), "mixes"),
    "a view of a result": (lambda x: (2 * x)[1:].T @ torch.ones(3), "mixes"),
    "a layer left behind": (lambda x: torch.nn.Linear(4, 2)(x), "mixes"),
    "a tensor brought back": (lambda x: x.cpu() * x, "mixes"),
    "stacking numbers": (lambda x: torch.stack([x.sum(), torch.tensor(1.0)]), "mixes"),
    "summing into a CPU number": (lambda x: torch.zeros(()).add_(x.sum()), "mixes"),
    "indexing the CPU": (lambda x: torch.ones(4)[x[0] > 0], "mixes"),
    "index_select": (lambda x: x.index_select(0, torch.tensor([1])), "mixes"),
    "numpy": (lambda x: x.numpy(), "NumPy"),
    "asarray": (lambda x: np.asarray(x), "NumPy"),
    "the CPU's generator": (lambda x: torch.rand(2, generator=torch.Generator(), device=x.device), "generator"),
    "the device's generator": (lambda x: torch.rand(2, generator=torch.Generator(x.device)), "generator"),
}
LACKING_ON_MPS = {
    "casting to float64": (lambda x: x.double(), "no torch.float64"),
    "moving float64": (lambda x: torch.from_numpy(np.ones(2)).to(x.device), "no torch.float64"),
    "making float64": (lambda x: torch.tensor(np.ones(2), device=x.device), "no torch.float64"),
    "summing in float64": (lambda x: x.sum(dtype=torch.float64), "no torch.float64"),
    "an operator": (lambda x: torch.linalg.eig(x)[0], "no kernel for linalg_eig"),
    "pooling 4 to 3": (lambda x: functional.adaptive_avg_pool2d(x[None], 3), "sizes divide"),
}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("kind", ["mps", "cuda"])
@pytest.mark.parametrize("name", MISTAKES)
def test_mistakes_are_refused(name, kind, mode):
    mistake, cause = MISTAKES[name]
    with pretend(kind), mode(), pytest.raises(DeviceError, match=cause):
        mistake(torch.eye(4).to(kind))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("name", LACKING_ON_MPS)
def test_only_mps_refuses_what_it_lacks(name, mode):
    call, cause = LACKING_ON_MPS[name]
    with pretend("mps"), mode(), pytest.raises(DeviceError, match=cause):
        call(torch.eye(4, device="mps"))
    with pretend("cuda"), mode():
        assert call(torch.eye(4, device="cuda")).is_cuda


def test_what_a_gpu_allows_is_allowed():
    with pretend("mps"):
        source = torch.arange(4.0)
        x = source.to("mps")
        x[:2] = torch.zeros(2)
        results = [x * torch.tensor(2.0), x[torch.tensor([3])], x[[0]], x.new_tensor([1]), source.type_as(x)]
        results += [copy.deepcopy(x), torch.rand(2, generator=torch.Generator("mps"), device="mps")]
        assert {result.device.type for result in results} == {"mps"}
        assert x.cpu().double().numpy().tolist() == [0, 0, 2, 3]
        assert (source.device.type, source.tolist()) == ("cpu", [0, 1, 2, 3])
    assert x.is_cpu


def test_the_backward_pass_is_on_the_device_and_gives_the_cpus_gradients():
    layer, x = torch.nn.LSTM(3, 2), torch.randn(5, 1, 3)
    moved = copy.deepcopy(layer)
    layer(x)[0].tanh().sum().backward()
    with pretend("mps") as operators:
        moved.to("mps")(x.to("mps"))[0].tanh().sum().backward()
        assert moved.weight_ih_l0.grad.device.type == "mps"
    assert "tanh_backward" in operators
    torch.testing.assert_close(moved.weight_ih_l0.grad, layer.weight_ih_l0.grad)
