"""This module makes a CPU pose as an Apple or NVIDIA GPU, and refuse the calls that the real one would.

All values stay in ordinary memory. A storage that was moved to the device, or made on it, carries a mark, which
its tensors report as their `device` and which operators pass on to their results. The arithmetic is the CPU's.
"""

import contextlib
from unittest import mock

import mps_support
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, redispatch_function
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
CPU = torch.device("cpu")
HAS_MPS = "lightning.fabric.accelerators.mps.MPSAccelerator.is_available"
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
BACKWARD = (Tensor.backward, torch.autograd.backward, torch.autograd.grad)
# These take their values from the second argument, and the device from the first.
COPYING = (aten.copy_, aten._foreach_copy_)
# Their indices, the second argument, may stay on the CPU.
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
# Most operators take a CPU tensor of no dimensions as a number. These do not.
JOINING = (aten.cat, aten.stack)


class DeviceError(Exception):
    """A real device would have refused the call. It is no `RuntimeError`, so that no fallback swallows it."""


@contextlib.contextmanager
def pretend(kind):
    """Let the machine seem to have one GPU of ``kind``, "mps" or "cuda". Yields the set of operators that it runs."""
    operators = _Operators(is_mps=kind == "mps")
    with contextlib.ExitStack() as stack:
        for target, value in (_DRIVERS[kind] | _ANY_DRIVER).items():
            stack.enter_context(mock.patch(target, value))
        with operators, _Placement(torch.device(kind, 0), operators):
            yield operators.run_on_device


def _tensors(*values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += _tensors(*value)
        elif isinstance(value, dict):
            found += _tensors(*value.values())
    return found


def _is_marked(tensor):
    with torch._C.DisableTorchFunction():
        return torch._C._has_storage(tensor) and hasattr(tensor.untyped_storage(), "is_on_device")


def _mark(tensor):
    with torch._C.DisableTorchFunction():
        if torch._C._has_storage(tensor) and not tensor.is_meta:
            tensor.untyped_storage().is_on_device = True


class _Operators(TorchDispatchMode):
    """This checks each of torch's operators, in the backward pass too, and passes the mark on."""

    def __init__(self, is_mps):
        super().__init__()
        self.is_mps, self.run_on_device = is_mps, set()
        self.makes_on_device = False
        """Whether tensors made from nothing belong to the device, as the scratch space of a call on it does."""
        self.is_moving = False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if self.is_moving:
            return func(*args, **kwargs)
        inputs = _tensors(args, kwargs)
        on_device = [tensor for tensor in inputs if _is_marked(tensor)]
        is_new = not inputs or func is aten.lift_fresh.default
        if not (on_device or (is_new and self.makes_on_device)):
            return func(*args, **kwargs)
        # Inference mode hands over whole the operators that are made of others.
        if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), COMPOSITE):
            with self:
                return func._op_dk(COMPOSITE, *args, **kwargs)
        if func.overloadpacket in COPYING:
            return func(*args, **kwargs)
        if on_device:
            self._check_one_device(func, args, inputs)
        result = func(*args, **kwargs)
        outputs = _tensors(result)
        if self.is_mps and (cause := mps_support.refusal(func, args, on_device + outputs)):
            raise DeviceError(f"{func}: {cause}")
        for tensor in outputs:
            _mark(tensor)
        self.run_on_device.add(func.overloadpacket.__name__)
        return result

    @staticmethod
    def _check_one_device(func, args, inputs):
        packet = func.overloadpacket
        if packet in INDEXING and _is_marked(args[0]):
            inputs = _tensors(args[0], args[2:])
        written = _tensors(args[0]) if func._schema.is_mutable else []
        for tensor in inputs:
            is_number = not tensor.ndim and packet not in JOINING and not any(tensor is other for other in written)
            if not (_is_marked(tensor) or is_number):
                raise DeviceError(f"{func} mixes the device's tensors with a CPU tensor of shape {list(tensor.shape)}")


class _Placement(TorchFunctionMode):
    """This answers where a tensor is, and turns each request for the device into one for marked CPU memory."""

    def __init__(self, device, operators):
        super().__init__()
        self._device, self._operators = device, operators
        self._answers = {"device": device, "is_cpu": False, f"is_{device.type}": True}

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name == "__get__":
            attribute = getattr(func.__self__, "__name__", "")
            return self._answers[attribute] if attribute in self._answers and _is_marked(args[0]) else func(*args)
        if func in (torch.device, torch._C._nn._parse_to):
            return func(*args, **kwargs)
        if func in BACKWARD:
            # Checkpointed blocks run their Python again in this pass, and must see the same devices.
            with self, self._set(makes_on_device=any(map(_is_marked, _tensors(args)))):
                return redispatch_function(func, types, args, kwargs)
        if name in ("numpy", "__array__") and _is_marked(args[0]) and not kwargs.get("force"):
            raise DeviceError("a tensor on the device cannot become a NumPy array")
        if name == "pin_memory":
            return args[0]
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._converted(name, args, kwargs)
        asked = kwargs.get("device")
        if func in (torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor):
            to_device = (
                self._is_device(asked) if asked is not None else isinstance(args[0], Tensor) and _is_marked(args[0])
            )
            return self._placed(lambda: func(*args, **self._on_cpu(kwargs)), to_device)
        if name == "__deepcopy__":
            with self._set(is_moving=True):
                copy = func(*args, **kwargs)
            if _is_marked(args[0]):
                _mark(copy)
            return copy
        to_device = self._is_device(asked) if asked is not None else any(map(_is_marked, _tensors(args, kwargs)))
        if (generator := kwargs.get("generator")) and self._is_device(generator.device) != to_device:
            raise DeviceError(f"{name} was given a generator of another device, {generator.device}")
        if asked is not None:
            return self._placed(lambda: func(*args, **self._on_cpu(kwargs)), to_device)
        # Calls on the CPU alone need no check, and the closed-form decoders make very many.
        with self._set(makes_on_device=True) if to_device else torch._C._DisableTorchDispatch():
            return func(*args, **kwargs)

    def _converted(self, name, args, kwargs):
        source, *rest = args
        if name in ("cpu", "cuda"):
            return self._placed(lambda: source, name == "cuda")
        if rest and isinstance(rest[0], Tensor):
            return self._placed(lambda: source.to(rest[0]), _is_marked(rest[0]))
        asked = kwargs.get("device")
        if rest and isinstance(rest[0], str | int | torch.device):
            asked = rest[0]
            rest[0] = CPU if self._is_device(asked) else asked
        to_device = _is_marked(source) if asked is None else self._is_device(asked)
        return self._placed(lambda: source.to(*rest, **self._on_cpu(kwargs)), to_device)

    def _placed(self, make, to_device):
        """Call ``make``, and put its result on the device or off it, as a copy where it shares memory."""
        with self._set(is_moving=True):
            tensor = make()
            if tensor.is_meta or _is_marked(tensor) == to_device:
                placed = tensor
            elif tensor.is_leaf and tensor.requires_grad and not isinstance(tensor, torch.nn.Parameter):
                placed = tensor.detach().clone().requires_grad_()
            else:
                placed = tensor.clone()
        if to_device:
            if self._operators.is_mps and placed.dtype in mps_support.WIDE_TYPES:
                raise DeviceError(f"MPS has no {placed.dtype}")
            _mark(placed)
        return placed

    def _is_device(self, asked):
        return isinstance(asked, int) or torch.device(asked).type == self._device.type

    def _on_cpu(self, kwargs):
        asked = kwargs.get("device")
        return kwargs | {"device": CPU} if asked is not None and self._is_device(asked) else kwargs

    @contextlib.contextmanager
    def _set(self, **state):
        before = {name: getattr(self._operators, name) for name in state}
        vars(self._operators).update(state)
        try:
            yield
        finally:
            vars(self._operators).update(before)


class _Generator(torch.Generator):
    """This draws on the CPU, and remembers which device it was made for."""

    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.made_for = torch.device(device)
        return generator

    def __init__(self, device="cpu"):
        pass

    @property
    def device(self):
        return self.made_for


def _returns(value=None):
    return lambda *_, **__: value


_ANY_DRIVER = {
    "torch.Generator": _Generator,
    "torch.utils.checkpoint._infer_device_type": _returns("cpu"),
    # Checkpointing compares a device that it read inside an operator, where it sees the CPU, with one read outside.
    "torch.utils.checkpoint._CheckpointFrame.check_recomputed_tensors_match": _returns(),
}
# These are the questions that torch, Lightning and the project ask of a GPU's driver.
_DRIVERS = {
    "mps": {
        "torch.cuda.is_available": _returns(False),
        "torch.mps.manual_seed": _returns(),
        HAS_MPS: _returns(True),
    },
    # A loader's thread for pinning memory would ask the driver, and would not see the pretence.
    "cuda": {"torch.accelerator.is_available": _returns(False)}
    | {HAS_MPS: _returns(False), "torch.backends.cudnn.is_acceptable": _returns(False)}
    | {
        f"torch.cuda.{name}": _returns(value)
        for name, value in {
            "is_available": True,
            "mem_get_info": (80 * 10**9, 80 * 10**9),
            "device_count": 1,
            "current_device": 0,
            "set_device": None,
            "get_device_name": "a pretend GPU",
            "get_device_capability": (7, 0),
            "is_bf16_supported": False,
            "get_rng_state_all": [],
            "is_current_stream_capturing": False,
        }.items()
    },
}
