"""`--captions FILE`, and training on all of a stimulus's captions."""

import json

import lab
import numpy as np
import pytest
import torch
from commands import cli, refused
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.errors import UserError
from fmri_decode.importers.stimuli.caption_file import read_caption_file
from fmri_decode.importers.stimuli.names import match_names
from fmri_decode.models import losses
from fmri_decode.pretrained.embedders import Embedder
from fmri_decode.store import Store, content_key

GIVEN = {f"{index}.png": [f"picture {index}, told once", f'picture {index}; "told" twice'] for index in range(30)}
LONG = [{"Image": name, "Caption": caption} for name, captions in GIVEN.items() for caption in captions]
LAYOUTS = {
    "object.json": GIVEN,
    "folders.json": {f"C:\\stimuli\\{name.upper()}": captions for name, captions in GIVEN.items()},
    "records.json": [{"image_id": int(row["Image"][:-4]), "caption": row["Caption"]} for row in LONG],
    "coco.json": {
        "images": [{"id": 500 + index, "file_name": name.zfill(16)} for index, name in enumerate(GIVEN)],
        "annotations": [{"image_id": 500 + n // 2, "id": n, "caption": row["Caption"]} for n, row in enumerate(LONG)],
    },
    "long.csv": LONG,
    "wide.csv": [{"stimulus": name[:-4], "Caption 10": b, "Caption 2": a} for name, (a, b) in GIVEN.items()],
    "lists.csv": [{"file": name, "captions": captions} for name, captions in GIVEN.items()],
}


class HashEmbedder(Embedder):
    modality = "text"

    def identity(self):
        return {"embedder": "hash"}

    def embed(self, items):
        return np.stack([np.random.default_rng(content_key(s.encode()) % 2**32).normal(size=(2, 4)) for s in items])


def embedded(captions):
    return torch.from_numpy(HashEmbedder().embed(captions)).float()


@pytest.fixture
def manifest(tmp_path):
    return lab.write_trials(tmp_path)


def command(manifest, content, name="captions.json", kind="trials"):
    path = manifest.parent / name
    if isinstance(content, str):
        path.write_text(content)
    elif name.endswith(".json"):
        path.write_text(json.dumps(content))
    else:
        lab.write_table(path, content, ";")
    return "prepare", kind, manifest, "--captions", path, "--out", manifest.parent / "store.h5"


def imported(manifest, *arguments, **options):
    """The printed summary, and the captions by stimulus."""
    printed = cli(*command(manifest, *arguments, **options))
    return printed, {stimulus.name: stimulus.captions for stimulus in Store(manifest.parent / "store.h5").stimuli}


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_gives_the_same_captions_after_the_manifests_own(manifest, name):
    printed, captions = imported(manifest, LAYOUTS[name], name)
    colours = ["red", "green", "blue"] * 10
    assert captions == {key: (f"a {c} square", *GIVEN[key]) for key, c in zip(GIVEN, colours, strict=True)}
    assert "captions for 30 of 30 stimuli, matched by image" in printed
    assert "30 stimuli share 3 first captions" in printed
    assert "match no stimulus" not in printed


def test_a_partial_match_is_counted_and_no_caption_is_doubled(manifest):
    printed, captions = imported(manifest, {"0": [" a  red square", "red", "", "red\0"], "1": None, "x": "else"})
    assert (captions["0.png"], captions["1.png"]) == (("a red square", "red"), ("a green square",))
    assert "stimuli that it lacks: 29, such as '1.png'" in printed
    assert "names that match no stimulus: 1, such as 'x'" in printed


def test_the_file_alone_can_label_trials_and_replaces_class_numbers(manifest):
    kept = ("subject", "betas", "row", "split")
    rows = [{key: row[key] for key in kept} | {"stimulus": row["image"][:-4]} for row in lab.read_table(manifest)]
    # The class numbers are names in the file too, but far fewer of them.
    lab.write_table(manifest, [row | {"caption": "" if int(row["stimulus"]) % 2 else "2.0"} for row in rows])
    printed, captions = imported(manifest, GIVEN)
    assert captions == {name[:-4]: tuple(texts) for name, texts in GIVEN.items()}
    assert "replace codes and trial types, such as '2.0'" in printed


def test_events_are_matched_by_picture_or_else_by_trial_type(tmp_path):
    manifest = lab.write_runs(tmp_path)
    _, captions = imported(manifest, {"Face": ["a face", "someone"], "cat": "a cat"}, kind="runs")
    assert captions == {"face": ("a face", "someone"), "cat": ("a cat",), "house": ("house",)}
    events = lab.read_table(tmp_path / "s0-1.tsv")
    for index, event in enumerate(events):
        Image.new("RGB", (4, 4), (index, 0, 0)).save(tmp_path / f"{index}.png")
        event |= {"stim_file": f"{index}.png", "trial_type": "study", "caption": "our own" * (index == 1)}
    lab.write_table(tmp_path / "s0-1.tsv", events)
    (tmp_path / "store.h5").unlink()
    _, captions = imported(manifest, GIVEN, kind="runs")
    assert (captions["0.png"], captions["1.png"]) == (tuple(GIVEN["0.png"]), ("our own", *GIVEN["1.png"]))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("c.json", {"dog.png": "a dog"}, "such as 'dog.png', and they have '0.png'"),
        ("c.json", {"0.jpg": "another picture"}, "names none of the stimuli"),
        ("c.json", {"a/0.png": "one", "b/0.png": "two"}, "could be 'a/0.png' or 'b/0.png'"),
        ("c.json", '{"0": "one", "0": "two"}', "'0' is given twice"),
        ("c.json", '{"0": "one"', "cannot be read"),
        ("c.json", {"0": [7]}, "is no text"),
        ("c.json", {"0": {"en": "one"}}, "is no text"),
        ("c.json", ["one", "two"], "has no stimulus and caption"),
        ("c.json", {"0": []}, "holds no caption"),
        ("c.json", {"0": "a" * 2001}, "longer than 2000"),
        ("c.json", {"0": "\ud83d"}, "half of a Unicode character"),
        ("c.json", {"0": list(map(str, range(101)))}, "more than 100 captions"),
        ("c.csv", "0.png,one\n", "needs a header line"),
        ("c.csv", "image,caption\n0.png,one, two\n", "line 2: more cells"),
        ("c.csv", "image,caption\n,one\n", "no value for image"),
        ("c.csv", "image,captions\n0.png,['one' 'two']\n", "begins like a list"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(manifest, name, content, cause):
    message = refused(*command(manifest, content, name))
    assert name in message
    assert cause in message
    assert not list(manifest.parent.glob("*store*"))


def test_a_title_and_empty_rows_make_no_difference(tmp_path):
    (tmp_path / "c.tsv").write_text(
        "My captions\n\nSTIMULUS\tCaption\tRater\n01\tone\ta\n\t\t\n1\ttwo\tb\n01\tn/a\tc\n"
    )
    assert read_caption_file(tmp_path / "c.tsv").captions == {"01": ("one",), "1": ("two",)}


@given(st.data(), st.sets(st.integers(0, 300), min_size=1, max_size=8), st.sets(st.integers(0, 300), max_size=8))
def test_a_number_finds_its_own_entry_under_any_spelling_and_no_other(data, shown, described):
    spellings = st.sampled_from(["{}", "{:05d}", "{}.jpg", "images/{:012d}.JPG", "..\\images\\{}", "{}.0"])
    names = {data.draw(spellings).format(number): number for number in sorted(shown)}
    entries = {data.draw(spellings).format(number): number for number in sorted(described)}
    found = {name: entries[key] for name, key in match_names(names, entries).items()}
    assert found == {name: number for name, number in names.items() if number in described}


def test_an_exact_name_is_not_shared_and_folders_must_agree():
    assert match_names(["01", "1", "faces/2.png"], {"1": "a", "houses/2.png": "b"}) == {"1": "1"}


def loaded(manifest, **options):
    data = StoreDataModule(str(manifest.parent / "store.h5"), batch_size=60, samples_per_epoch=360, **options)
    data.load_targets({"text": HashEmbedder()}, "fit")
    return data


@pytest.mark.parametrize("cached", [True, False])
def test_training_draws_every_training_caption_with_its_own_target(manifest, cached):
    _, captions = imported(manifest, GIVEN)
    data, drawn, ids = loaded(manifest, cache_targets=cached), [], set()
    for batch in data.train_dataloader():
        target = batch.labels.targets["text"]
        torch.testing.assert_close(target.values, embedded(batch.labels.captions))
        drawn += zip(batch.names, batch.labels.captions, strict=True)
        ids |= set(zip(batch.names, target.ids.tolist(), strict=True))
    assert set(drawn) == {(f"{index}.png", caption) for index in range(12, 30) for caption in captions[f"{index}.png"]}
    assert len(ids) == len({number for _, number in ids}) == 18
    # A resumed fit, or another process, reads the same samples in other batches.
    resumed = loaded(manifest, cache_targets=cached).train_dataloader().dataset
    assert resumed[[200, 7]].labels.captions == [drawn[200][1], drawn[7][1]]


@pytest.mark.parametrize("cached", [True, False])
def test_closed_form_fits_read_the_mean_and_validation_the_first_caption(manifest, cached):
    _, captions = imported(manifest, GIVEN | {"13.png": [], "14.png": "just one more"})
    data = loaded(manifest, cache_targets=cached)
    [whole], [validation] = data.whole("train", "01"), data.val_dataloader()
    means = torch.stack([embedded(captions[name]).mean(dim=0) for name in whole.names])
    torch.testing.assert_close(whole.labels.targets["text"].values, means)
    assert whole.labels.captions == [captions[name][0] for name in whole.names]
    assert validation.labels.captions == [captions[name][0] for name in validation.names]
    torch.testing.assert_close(validation.labels.targets["text"].values, embedded(validation.labels.captions))
    table = data.training_targets("text")
    torch.testing.assert_close(table.complete(table.gather(range(12, 30))).values, means)
    torch.testing.assert_close(table.of_captions(GIVEN["20.png"]), embedded(GIVEN["20.png"]))
    for held_out in ("0.png", "6.png"):
        with pytest.raises(KeyError):
            table.of_captions(GIVEN[held_out])


def test_soft_clip_gives_two_captions_of_a_stimulus_equal_labels():
    brain, target = torch.randn(3, 3, generator=torch.Generator().manual_seed(0)), torch.eye(3)
    labels = torch.tensor([[0.5, 0.5, 0], [0.5, 0.5, 0], [0, 0, 1]])
    expected = torch.nn.functional.cross_entropy(torch.nn.functional.normalize(brain) / 0.01, labels)
    found = losses.soft_clip(brain, target, 0.01, both_ways=False, ids=torch.tensor([4, 4, 2]))
    torch.testing.assert_close(found, expected)


def test_run_takes_captions_and_refuses_to_go_on_when_they_change(tiny, manifest, tmp_path):
    file = tmp_path / "captions.json"
    file.write_text(json.dumps(GIVEN))
    options = ["--config", tiny.ridge[0], "--config", tiny.ridge[1], "--model.renderer", "none", "--metrics", "ngrams"]
    arguments = ["--out", tmp_path / "out", "--captions", file, *options]
    cli("run", manifest, *arguments)
    assert len(Store(tmp_path / "out" / "store.h5").stimuli[0].captions) == 3
    assert "is a store" in refused("run", tmp_path / "out" / "store.h5", *arguments)
    file.write_text(json.dumps(GIVEN | {"20.png": "changed"}))
    assert "other data or captions" in refused("run", manifest, *arguments)


def test_an_id_beside_other_columns_is_not_taken_for_the_name(tmp_path):
    (tmp_path / "c.csv").write_text("img,caption,id\n7.jpg,a dog,0\n0.jpg,a cat,1\n")
    with pytest.raises(UserError, match="a column stimulus"):
        read_caption_file(tmp_path / "c.csv")
