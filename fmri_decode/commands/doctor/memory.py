"""This check sets the most memory that the step took beside what the job may use."""

import socket
import sys

import torch

from fmri_decode.distributed import collectives
from fmri_decode.errors import UserError
from fmri_decode.io.memory import ram_limit, size

# Later batches can be longer than the first, and the allocator fragments.
MAX_SHARE = 0.9
REMEDY = "Lower --data.batch_size, or use more devices with --config cluster/sharded."


def check_memory(device: torch.device, has_stepped: bool) -> str:
    """Compare the peaks so far with the limits: of this node's processes together, and of this process's GPU."""
    if sys.platform == "win32":
        return "not measured on Windows"
    import resource

    host, unit = socket.gethostname(), 1 if sys.platform == "darwin" else 1024
    peaks = collectives.all_gather_object((host, unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))
    uses = [("RAM", sum(peak for other, peak in peaks if other == host), ram_limit(), "Ask for more, as with --mem. ")]
    if device.type == "cuda":
        # What other programs hold is not the job's to use.
        limit = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
        uses.append(("GPU memory", torch.cuda.max_memory_allocated(device), limit, ""))
    lines = [f"{size(peak)} of {size(limit)} of {name}" for name, peak, limit, _ in uses]
    for line, (_, peak, limit, remedy) in zip(lines, uses, strict=True):
        if peak > MAX_SHARE * limit:
            raise UserError(f"the peak was {line}, which leaves too little. {remedy}{REMEDY}")
    return f"the peak was {' and '.join(lines)}" + ("" if has_stepped else ", without a whole step")
