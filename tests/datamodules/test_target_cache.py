"""Tables of targets share what an embedder has computed."""

import shutil

import pytest
import torch

from fmri_decode.datamodules.targets import TargetTable
from fmri_decode.pretrained.embedders import PixelEmbedder
from fmri_decode.store import Store


class Counting(PixelEmbedder):
    n_embedded = 0

    def embed(self, items):
        self.n_embedded += len(items)
        return super().embed(items)


@pytest.mark.parametrize(("change", "n_again"), [(None, 5), ("size", 20), ("deleted", 20)])
def test_another_set_of_stimuli_embeds_only_what_is_new(trials, tmp_path, change, n_again):
    store, embedder = Store(trials), Counting(size=5 if change == "size" else 4)
    TargetTable(store, range(20), Counting(size=4), tmp_path)
    if change == "deleted":
        shutil.move(next(tmp_path.glob("*/0.npy")), tmp_path / "gone")
    table = TargetTable(store, range(5, 25), embedder, tmp_path)
    assert n_again <= embedder.n_embedded <= n_again + 1  # one item is tried first, for its size
    fresh = TargetTable(store, range(5, 25), embedder, None, cached=False)
    assert torch.equal(table.read(range(20)), fresh.read(range(20)))
