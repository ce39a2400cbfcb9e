"""The product against plain versions of the same mathematics, on the CPU: python benchmarks/speed.py [CASE ...]

Each case checks that both give the same output, and prints the plain version's time over the product's.
"""

import os
import sys
import tempfile
from pathlib import Path

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # as `decode-cli` does; the plain versions gain from it too

import speed_data
import speed_steps

CASES = {
    "caption": speed_steps.caption_step,
    "decode": speed_steps.caption_decoding,
    "mindshot": speed_steps.mindshot_step,
    "semantic": speed_steps.semantic_step,
    "n_way": speed_data.n_way_metric,
    "store": speed_data.store_reads,
    "start": speed_data.start_up,
    "scaling": speed_data.scaling,
    "ridge": speed_data.ridge,
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or CASES:
            CASES[name](Path(folder))
