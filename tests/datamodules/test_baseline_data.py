"""What the baselines need of the data: MindVideo's next scan, GLFA's augmentations, and whole groups of subjects."""

from collections import Counter, defaultdict
from dataclasses import replace

import lab
import numpy as np
import pytest
import torch
from commands import cli
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fmri_decode.batch import Batch, DataInfo
from fmri_decode.datamodules.augmentation import Augmentation, AugmentedContents, cropped, reworded
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.datamodules.synonyms import WordNet
from fmri_decode.datamodules.synthesis import Synthesis
from fmri_decode.errors import UserError
from fmri_decode.models.mindvideo import MindVideoEncoder
from fmri_decode.pretrained.embedders import Embedder, PixelEmbedder
from fmri_decode.store import Store

NARROW = {"patch": 4, "width": 8, "depth": 1, "heads": 2, "out_tokens": 3, "out_width": 8}


@pytest.fixture(scope="module")
def viewers(tmp_path_factory):
    """A store of three subjects who saw one run, of which each split is a stretch."""
    folder = tmp_path_factory.mktemp("viewers")
    events = [{"onset": 10 * shot, "duration": 10, "caption": f"shot {shot}"} for shot in range(30)]
    lab.write_table(folder / "events.tsv", events)
    rows = []
    for seed, subject in enumerate("abc"):
        np.save(folder / f"{subject}.npy", np.random.default_rng(seed).normal(size=(150, 12)))
        run = {"subject": subject, "run": 1, "bold": f"{subject}.npy", "events": "events.tsv", "tr": 2}
        stretches = {"train": (0, 100), "val": (120, 180), "test": (200, 300)}
        rows += [run | {"split": split, "start": start, "stop": stop} for split, (start, stop) in stretches.items()]
    cli("prepare", "runs", lab.write_table(folder / "runs.tsv", rows), "--lag", 0, "--out", folder / "store.h5")
    return str(folder / "store.h5")


def test_a_clip_of_one_scan_is_read_with_the_next_scan_of_its_own_split(viewers):
    data = StoreDataModule(viewers, subjects=["a"], clip=1, batch_size=16)
    encoder = MindVideoEncoder(data.info(), next_scan=True, **NARROW).eval()
    [stretch] = data.store.recordings("train")
    scans = torch.from_numpy(data.store.scans("a", stretch.start, stretch.n_scans))
    # MindVideo's own windows: scans t and t + 1, and the last scan twice.
    windows = [scans[[t, min(t + 1, len(scans) - 1)]] for t in range(len(scans))]
    expected = encoder(windows, ["a"] * len(windows)).shots(torch.full([len(windows)], 2))
    found = [encoder.read_batch(batch).shots(batch.labels.shot_lengths) for batch in data.whole("train", "a")]
    torch.testing.assert_close(torch.cat(found), expected)


def test_only_short_shots_of_real_clips_read_on():
    encoder = MindVideoEncoder(DataInfo("runs", {"a": 12}, 5, {}, None), next_scan=True, **NARROW).eval()
    scans, lengths = torch.randn(9, 12), torch.tensor([1, 2, 1, 1, 2, 1])
    batch = Batch(["a"] * 2, [""] * 2, [2.0] * 2, [scans[:4], scans[4:8]])
    batch = replace(batch, next_scans=[None, scans[8]], is_synthetic=[True, False])
    expected = encoder([scans[[0, 0, 1, 2, 3, 3, 4, 5, 5, 6, 7, 8]]], ["a"]).shots(torch.full([6], 2))
    features = encoder.read_batch(batch)
    torch.testing.assert_close(features.shots(lengths), expected)
    torch.testing.assert_close(features.of_scans(torch.tensor([7, 4])).shots(torch.tensor([1, 1])), expected[[5, 3]])
    torch.testing.assert_close(features.pooled, encoder(batch.scans, batch.subjects).pooled)


def test_no_synthetic_clip_has_a_next_scan_even_if_it_is_one_piece(viewers):
    batch = next(iter(StoreDataModule(viewers, synthesis=Synthesis(share=1), batch_size=6).train_dataloader()))
    assert (batch.is_synthetic, batch.next_scans) == ([True] * 6, [None] * 6)


@pytest.mark.parametrize(("batch_size", "n_samples", "group"), [(8, 20, 3), (6, 7, 3), (2, 9, 2)])
def test_no_batch_splits_a_group_of_subjects(viewers, batch_size, n_samples, group):
    data = StoreDataModule(viewers, window=4, same_clips=True, batch_size=batch_size, samples_per_epoch=n_samples)
    groups, subjects = defaultdict(list), Counter()
    for epoch in range(3):
        data.resume_at(epoch, 0)
        for number, batch in enumerate(data.train_dataloader()):
            assert len(batch.scans) <= batch_size
            subjects.update(batch.subjects)
            for pairing, subject in zip(batch.labels.pairing, batch.subjects, strict=True):
                groups[pairing].append(((epoch, number), subject))
    for members in groups.values():
        places, names = map(set, zip(*members, strict=True))
        assert (len(places), len(names), len(members)) == (1, group, group)
    assert len(set(subjects.values())) == 1
    assert subjects.total() >= 3 * n_samples


@pytest.fixture(scope="module")
def wordnet(tmp_path_factory):
    """A few lines in the layout of WordNet's database."""
    folder = tmp_path_factory.mktemp("wordnet")
    files = {
        "data.noun": "  1 A licence.\n00000001 05 n 02 dog 0 Canis_familiaris 0 001 @ 00000002 n 0000 | a pet\n"
        "00000002 23 n 02 inch 0 in 0 000 | a length\n",
        "data.verb": "00000001 38 v 02 run 0 race 1 000 | move fast\n",
        "data.adj": "00000001 00 s 02 big(a) 0 large 0 000 | of size\n",
        "data.adv": "00000001 02 r 01 slowly 0 000 | not fast\n",
        "verb.exc": "ran run\n",
    }
    for name, text in (dict.fromkeys(["noun.exc", "adj.exc", "adv.exc"], "") | files).items():
        (folder / name).write_text(text)
    return folder


def test_synonyms_are_those_of_a_word_and_of_its_base_forms(wordnet, tmp_path):
    found = {word: WordNet(wordnet).synonyms(word) for word in ("dogs", "ran", "racing", "big", "slowly")}
    assert list(found.values()) == [["canis familiaris", "dog"], ["race", "run"], ["race", "run"], ["large"], []]
    with pytest.raises(UserError, match=r"has no data\.noun"):
        WordNet(tmp_path)


@given(st.lists(st.sampled_from("abcdefgh"), min_size=2, unique=True), st.integers(0, 99))
def test_rewording_exchanges_exactly_two_words(words, seed):
    changed = reworded(" ".join(words), np.random.default_rng(seed), None).split()
    assert sorted(changed) == sorted(words)
    assert sum(a != b for a, b in zip(words, changed, strict=True)) == 2


def test_rewording_replaces_one_content_word(wordnet):
    lexicon = WordNet(wordnet)
    bags = {frozenset(reworded("Big cats in dog.", np.random.default_rng(s), lexicon).split()) for s in range(20)}
    assert bags == {frozenset(text.split()) for text in ("large cats in dog.", "Big cats in canis familiaris.")}


def test_a_crop_keeps_four_fifths_of_each_side_anywhere_in_the_picture():
    rows, columns = np.mgrid[:10, :20]
    picture = Image.fromarray(np.uint8(10 * np.stack([columns, rows, rows], axis=-1)))
    views = [np.asarray(cropped(picture, 0.8, np.random.default_rng(seed)))[..., :2] / 10 for seed in range(100)]
    assert {tuple(view[-1, -1] - view[0, 0]) for view in views} == {(15, 7)}
    assert {tuple(view[0, 0]) for view in views} == {(left, top) for left in range(5) for top in range(3)}


def test_the_views_of_a_film_are_its_frames_and_half_are_cropped(webvid):
    store = Store(webvid)
    frames = [frame.tobytes() for frame in store.motion(store.stimuli[0].motion)]
    contents = AugmentedContents(store, Augmentation(views=100))
    views = [contents.load(view).tobytes() for view in contents.of(0, "image")]
    assert set(frames) <= set(views)
    assert 35 < sum(view in frames for view in views) < 65
    assert contents.of(0, "video") == (("motion", store.stimuli[0].motion),)


class LetterEmbedder(Embedder):
    modality = "text"

    def identity(self):
        return {"embedder": "letters"}

    def embed(self, items):
        return np.array([list(text.ljust(20).encode()) for text in items], np.float32)


@pytest.mark.parametrize("cached", [True, False])
def test_only_training_batches_are_altered_and_each_from_its_own_caption(tmp_path, cached):
    (tmp_path / "more.tsv").write_text("image\tcaption\n" + "".join(f"{n}\tpicture number {n}\n" for n in range(30)))
    cli(
        "prepare", "trials", lab.write_trials(tmp_path), "--captions", tmp_path / "more.tsv", "--out", tmp_path / "s.h5"
    )
    options = {"batch_size": 200, "samples_per_epoch": 200, "cache_targets": cached}
    data = StoreDataModule(str(tmp_path / "s.h5"), augmentation=Augmentation(views=4), **options)
    data.load_targets({"text": LetterEmbedder(), "image": PixelEmbedder(size=2)}, "fit")

    def texts(batch):
        return [bytes(row.int().tolist()).decode().strip() for row in batch.labels.targets["text"].values]

    [training], [validation] = data.train_dataloader(), data.val_dataloader()
    for view, caption in zip(texts(training), training.labels.captions, strict=True):
        assert view != caption
        assert sorted(view.split()) == sorted(caption.split())
    assert len(set(texts(training))) > len(set(training.labels.captions)) > 18
    for target in training.labels.targets.values():
        assert len(set(zip(training.names, target.ids.tolist(), strict=True))) == len(target.ids.unique()) == 18
    colours = [Image.open(tmp_path / name).getpixel((0, 0)) for name in training.names]
    torch.testing.assert_close(training.labels.targets["image"].values[..., 0, 0], torch.tensor(colours) / 255)
    assert texts(validation) == validation.labels.captions
    with pytest.raises(UserError, match="Name some of those"):
        data.load_targets({"pixels": PixelEmbedder(size=2)}, "fit")
