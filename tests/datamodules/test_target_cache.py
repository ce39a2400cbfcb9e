"""Tables of targets share what an embedder has computed."""

import os
import shutil
from pathlib import Path

import pytest
import torch
from commands import cli

from fmri_decode.datamodules.targets import TargetTable
from fmri_decode.errors import UserError
from fmri_decode.pretrained.embedders import PixelEmbedder
from fmri_decode.pretrained.transformers_embedders import ImageEmbedder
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


@pytest.fixture
def embedded(monkeypatch):
    """The pictures that any built-in embedder of pixels has been given."""
    items, embed = [], PixelEmbedder.embed
    monkeypatch.setattr(PixelEmbedder, "embed", lambda self, new: items.extend(new) or embed(self, new))
    return items


def test_another_cache_of_the_users_is_copied_from_until_it_is_deleted(trials, tmp_path, embedded):
    def table(name):
        embedded.clear()
        return TargetTable(Store(trials), range(20), PixelEmbedder(size=4), tmp_path / name).read(range(20))

    first = table("first")
    assert torch.equal(table("second"), first) and not embedded
    for name in ("first", "second"):
        shutil.rmtree(tmp_path / name)
    assert torch.equal(table("third"), first) and len(embedded) >= 20
    assert [link.resolve().name for link in Path(os.environ["XDG_STATE_HOME"]).glob("*/*/*")] == ["third"]


def test_a_plug_in_starts_anew_in_a_new_cache(trials, tmp_path):
    for name in "ab":
        TargetTable(Store(trials), range(20), embedder := Counting(size=4), tmp_path / name)
        assert embedder.n_embedded >= 20


def test_a_home_that_cannot_be_written_is_done_without(trials, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    assert len(TargetTable(Store(trials), range(20), PixelEmbedder(size=4), tmp_path / "cache")) == 20


def test_a_part_that_was_cut_short_is_never_read(trials, tmp_path):
    table = TargetTable(Store(trials), range(20), PixelEmbedder(size=4), tmp_path / "a")
    whole, part = table.read(range(20)), next(tmp_path.glob("a/*/0.npy"))
    os.truncate(part, part.stat().st_size - 8)
    with pytest.raises(UserError, match="damaged"):
        table.read(range(20))
    other = TargetTable(Store(trials), range(20), PixelEmbedder(size=4), tmp_path / "b")
    assert torch.equal(other.read(range(20)), whole)


def test_damage_does_not_spread_to_another_cache(trials, tmp_path):
    whole = TargetTable(Store(trials), range(20), PixelEmbedder(size=4), tmp_path / "a").read(range(20))
    part = next(tmp_path.glob("a/*/0.npy"))
    part.write_bytes(part.read_bytes()[:-100] + bytes(100))
    other = TargetTable(Store(trials), range(20), PixelEmbedder(size=4), tmp_path / "b")
    assert torch.equal(other.read(range(20)), whole)


def test_an_analysis_with_another_seed_embeds_no_stimulus_again(tiny, phantom, tmp_path, monkeypatch):
    def run(seed):
        options = ["--data.prefer", "trials", "--model.renderer", "none", "--metrics", "identification"]
        configs = ["--config", "image-small", "--config", tiny.ridge[1]]
        cli("run", phantom, "--out", tmp_path / str(seed), "--folds", 2 + seed, "--seed", seed, *configs, *options)

    run(0)
    monkeypatch.setattr(ImageEmbedder, "embed", lambda *_: pytest.fail("a picture was embedded again"))
    run(1)
    assert (tmp_path / "1/report.html").exists()
