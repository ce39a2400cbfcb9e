"""This says what Apple's MPS cannot run, by the table of operators that the installed torch was built from."""

import functools
from importlib import resources

import torch
import yaml

WIDE_TYPES = (torch.float64, torch.complex128)
# torch picks these for the CPU tensors behind the pretend device. On MPS it picks that backend's attention and LSTM.
CHOSEN_FOR_THE_CPU = ("_scaled_dot_product_flash_attention_for_cpu", "mkldnn_rnn_layer")


@functools.cache
def operators_without_kernel():
    """Name the operators that have neither an MPS kernel nor one for all backends, as in "mode" or "put_"."""
    table = (resources.files("torchgen") / "packaged/ATen/native/native_functions.yaml").read_text()
    entries = {entry["func"].partition("(")[0]: entry for entry in yaml.load(table, yaml.CSafeLoader)}

    def has_kernel(entry):
        backends = ", ".join(entry.get("dispatch", ())).split(", ")
        if any(backend == "MPS" or backend.startswith("Composite") for backend in backends):
            return True
        if "structured_delegate" in entry:
            return has_kernel(entries[entry["structured_delegate"]])
        return "dispatch" not in entry

    return {name for name, entry in entries.items() if not has_kernel(entry)}


def refusal(operator, arguments, tensors):
    """Say why MPS would refuse this call, if it would. ``tensors`` are its inputs and outputs on the device."""
    name = operator.name().removeprefix("aten::")
    if wide := [tensor.dtype for tensor in tensors if tensor.dtype in WIDE_TYPES]:
        return f"MPS has no {wide[0]}"
    if operator.namespace == "mkldnn" or (
        name in operators_without_kernel() and not name.startswith(CHOSEN_FOR_THE_CPU)
    ):
        return f"MPS has no kernel for {name}"
    if name == "_adaptive_avg_pool2d":
        sizes = list(zip(arguments[0].shape[-2:], arguments[1], strict=True))
        if any(n_in % n_out for n_in, n_out in sizes) and any(n_out % n_in for n_in, n_out in sizes):
            return "MPS pools adaptively only where the sizes divide"
    return None
