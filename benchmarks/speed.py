"""The product against its peers and against plain versions, on the CPU: python benchmarks/speed.py [CASE ...]

Each case checks that both give the same output, and prints the plain version's time over the product's.
"""

import os
import sys
import tempfile
from pathlib import Path

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # as `decode-cli` does; the plain versions gain from it too

import speed_analysis
import speed_closed_form
import speed_data
import speed_decoding
import speed_linear
import speed_peers
import speed_steps

CASES = {
    "actions": speed_analysis.actions,
    "haxby": speed_analysis.haxby,
    "commands": speed_analysis.commands,
    "evaluate": speed_analysis.evaluating,
    "caption": speed_steps.caption_step,
    "decode": speed_steps.caption_decoding,
    "semantic": speed_steps.semantic_step,
    "store": speed_data.store_reads,
    "start": speed_data.start_up,
    "scaling": speed_data.scaling,
    "ridge": speed_linear.ridge,
    "divide": speed_linear.divide,
    "whole_brain": speed_closed_form.whole_brain,
    "nsd": speed_closed_form.nsd,
    "tenfold": speed_closed_form.tenfold,
    "load": speed_decoding.start_up,
    "nifti": speed_decoding.run_memory,
    "glm": speed_peers.single_trial_glm,
    "cleaning": speed_peers.cleaning,
    "shared_space": speed_peers.shared_space,
}
# Only when it is named: it needs 8 GB of disk and 12 GB of memory.
ON_REQUEST = {"laptop": speed_closed_form.laptop}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or CASES:
            (CASES | ON_REQUEST)[name](Path(folder))
