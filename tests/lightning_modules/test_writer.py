"""Written captions, through the command line and the API."""

import itertools
import json
import re
from pathlib import Path

import cinema
import lab
import numpy as np
import pytest
import transformers
from commands import cli, evaluate, fit, fit_command, predict, refused
from scipy.stats import zscore

from fmri_decode import Decoder, registry
from fmri_decode.datamodules.further_text import MAX_LINES, read_further_text
from fmri_decode.errors import UserError
from fmri_decode.io.text import content_words, word_f1
from fmri_decode.pretrained.stand_ins import models as stand_ins
from fmri_decode.store import Store

SENTENCES = [f"{' '.join(words).capitalize()}." for words in itertools.product(*cinema.WORDS)]
CAPTIONS = np.random.default_rng(0).permutation(SENTENCES).tolist()
TEST, VALIDATION, TRAIN, UNUSED = CAPTIONS[:40], CAPTIONS[40:45], CAPTIONS[45:295], CAPTIONS[295:]


def prepare(folder, text_model, training=TRAIN, noise=0.7, shuffled=False, subject="a"):
    """Each caption is shown once, and the voxels mix its embedding. Returns the store."""
    rng, splits = np.random.default_rng(0), {"test": TEST, "val": VALIDATION, "train": training}
    shown = [(split, caption) for split, captions in splits.items() for caption in captions]
    meanings = registry.build("embedder", {"name": "text", "model": text_model}).embed([c for _, c in shown])
    signal = zscore(meanings @ rng.normal(size=(meanings.shape[1], 80)))
    betas = signal + noise * rng.normal(size=signal.shape)
    np.save(folder / "betas.npy", rng.permutation(betas) if shuffled else betas)
    rows = [
        {"subject": subject, "betas": "betas.npy", "row": row, "stimulus": row, "caption": caption, "split": split}
        for row, (split, caption) in enumerate(shown)
    ]
    cli("prepare", "trials", lab.write_table(folder / "trials.tsv", rows), "--out", folder / "store.h5")
    return folder / "store.h5"


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    """A tiny text model that is blind to word order, since random positions would drown the words."""
    folder = stand_ins.text_encoder(tmp_path_factory.mktemp("models") / "bert")
    model = transformers.AutoModel.from_pretrained(folder)
    model.embeddings.position_embeddings.weight.data.zero_()
    model.save_pretrained(folder)
    overlay = {"targets": {"text": {"model": folder}}, "tasks": {"evidence": {"spaces": ["pixels"]}}}
    Path(f"{folder}.yaml").write_text(json.dumps({"model": overlay}))
    return folder


def recipe(embedder):
    return ["image-small", f"{embedder}.yaml"]


def decoded(checkpoint, store, out):
    """The lines of the predictions, in the order of `TEST`."""
    lines = lab.read_lines(predict(checkpoint, store, out, "--model.renderer", "none"))
    return sorted(lines, key=lambda line: int(line["stimulus"]))


def mean_f1(lines):
    return np.mean([word_f1(line["caption"], true) for line, true in zip(lines, TEST, strict=True)])


@pytest.fixture(scope="module")
def study(embedder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("writer")
    store = prepare(folder, embedder)
    return folder, decoded(fit(recipe(embedder), store, folder / "run"), store, folder / "out")


def test_it_writes_right_sentences_that_training_never_had(study, embedder, tmp_path):
    folder, lines = study
    assert {line["caption_origin"] for line in lines if line["supported"]} == {"written"}
    assert {line["caption"] for line in lines} <= set(SENTENCES)
    assert sum(line["caption"] == true for line, true in zip(lines, TEST, strict=True)) >= 8
    options = ["--model.tasks.evidence.write", "false"]
    chosen = decoded(
        fit(recipe(embedder), folder / "store.h5", tmp_path / "run", *options), folder / "store.h5", tmp_path / "o"
    )
    assert {line["caption"] for line in chosen} <= {*TRAIN, *VALIDATION}
    assert mean_f1(lines) > mean_f1(chosen)
    # The true caption is not among the known ones, so the one chosen must not be certain in every word.
    assert np.mean([min(line["word_support"].values()) > 0.9 for line in chosen]) < 0.2


def test_supported_words_are_right_more_often_and_the_report_marks_them(study, embedder):
    folder, lines = study
    outcomes = {True: [], False: []}
    for line, true in zip(lines, TEST, strict=True):
        assert list(line["word_support"]) == content_words(line["caption"])
        for word, support in line["word_support"].items():
            outcomes[support >= 0.2].append(word in re.findall(r"\w+", true.lower()))
    supported, unsupported = evaluate(folder / "out", folder / "store.h5", embedder)["by_word_support"]
    assert supported == {
        "group": "supported",
        "n": len(outcomes[True]),
        "right": pytest.approx(np.mean(outcomes[True])),
    }
    assert unsupported["right"] == pytest.approx(np.mean(outcomes[False]))
    assert supported["right"] > unsupported["right"] + 0.1
    assert re.search(r'<span class="word">\w+<sub>\.\d\d</sub></span>', (folder / "out/report.html").read_text())


def test_an_export_writes_the_same_for_one_trial_at_a_time(study, tmp_path):
    folder, lines = study
    cli("export", "--ckpt_path", folder / "run", "--out", tmp_path / "export")
    decoder, betas = Decoder.load(tmp_path / "export"), np.load(folder / "betas.npy")
    for row in (7, 3, 20):
        (shot,) = decoder.decode(betas[row : row + 1], pictures=False)
        assert shot.caption == lines[row]["caption"]
        assert shot.word_support == pytest.approx(lines[row]["word_support"], abs=2e-3)


def test_a_new_subject_gets_the_same_writer(study, embedder, tmp_path):
    store = prepare(tmp_path, embedder, training=TRAIN[:120], subject="b")
    cli("adapt", "--ckpt_path", study[0] / "run", "--data.store", store, "--trainer.default_root_dir", tmp_path / "run")
    lines = decoded(tmp_path / "run", store, tmp_path / "out")
    assert np.mean([line["caption_origin"] == "written" for line in lines]) > 0.8
    assert mean_f1(lines) > 0.5


@pytest.mark.slow
def test_shuffled_scans_get_no_written_caption_and_no_supported_word(embedder, tmp_path):
    store = prepare(tmp_path, embedder, shuffled=True)
    lines = decoded(fit(recipe(embedder), store, tmp_path / "run"), store, tmp_path / "out")
    assert {line["caption_origin"] for line in lines} == {"typical"}
    assert {support for line in lines for support in line["word_support"].values()} == {0}


@pytest.mark.slow
def test_further_text_makes_a_writer_of_few_trials_and_never_brings_in_a_test_caption(embedder, tmp_path):
    store = prepare(tmp_path, embedder, training=TRAIN[:80])
    (tmp_path / "more.txt").write_text("\n".join([*UNUSED, *(caption.upper() for caption in TEST)]))
    best = fit(recipe(embedder), store, tmp_path / "run", "--model.tasks.evidence.further_text", tmp_path / "more.txt")
    (tmp_path / "more.txt").unlink()
    lines = decoded(best, store, tmp_path / "out")
    assert "written" in {line["caption_origin"] for line in lines}
    assert mean_f1(lines) > 0.5
    cli("export", "--ckpt_path", best, "--out", tmp_path / "export")
    learnt = (tmp_path / "export/config.json").read_text().lower()
    assert str(tmp_path).lower() not in learnt
    assert json.dumps(UNUSED[0].lower()) in learnt
    assert not any(json.dumps(caption.lower()) in learnt for caption in TEST)


@pytest.mark.slow
def test_a_caption_that_recurs_among_new_sentences_stays_as_it_is(embedder, tmp_path):
    rng, card = np.random.default_rng(0), "Title card"
    captions = [caption for pair in zip(CAPTIONS[:160], CAPTIONS[160:320], strict=True) for caption in (*pair, card)]
    events = [{"onset": 4 * number, "duration": 4, "caption": caption} for number, caption in enumerate(captions)]
    lab.write_table(tmp_path / "events.tsv", events)
    meanings = registry.build("embedder", {"name": "text", "model": embedder}).embed(captions).repeat(2, axis=0)
    signal = zscore(meanings @ rng.normal(size=(meanings.shape[1], 80)))
    np.save(tmp_path / "a.npy", 100 + signal + 0.3 * rng.normal(size=signal.shape))
    manifest = cinema.write_manifest(tmp_path / "runs.tsv", "a", {"train": (0, 840), "test": (858, 960)})
    options = ["--lag", 0, "--keep", "caption=*", "--config", f"{embedder}.yaml", "--metrics", "shots"]
    cli("run", manifest, "--out", tmp_path / "run", *options)
    (line,) = lab.read_lines(tmp_path / "run")
    by_scan = [shot for shot in line["shots"] for _ in range(round(shot["duration"] / cinema.TR))]
    assert np.mean([shot["caption"] == card for shot in by_scan[4::6]]) > 0.8
    assert np.mean([shot["caption_origin"] == "written" for shot in by_scan[1::6]]) > 0.6


@pytest.mark.slow
def test_a_signal_too_weak_for_words_gets_chosen_captions(embedder, tmp_path):
    store = prepare(tmp_path, embedder, noise=7)
    lines = decoded(fit(recipe(embedder), store, tmp_path / "run"), store, tmp_path / "out")
    assert any(line["supported"] for line in lines)
    assert {line["caption"] for line in lines} <= {*TRAIN, *VALIDATION}


@pytest.mark.slow
def test_run_notices_that_the_further_text_has_changed(embedder, tmp_path):
    store, text = prepare(tmp_path, embedder), tmp_path / "more.txt"
    command = ["run", store, "--out", tmp_path / "run", "--config", f"{embedder}.yaml", "--metrics", "ngrams"]
    text.write_text("\n".join(UNUSED[:5]))
    cli(*command, f"--model.tasks.evidence.further_text={text}")
    text.write_text("\n".join(UNUSED[:4]))
    assert "other data or captions" in refused(*command, f"--model.tasks.evidence.further_text={text}")


def test_further_text_that_cannot_serve_is_refused(runs, embedder, tmp_path):
    store, path = Store(runs), tmp_path / "more.txt"
    path.write_bytes(b"\xef\xbb\xbfA  dog.\r\n\r\na dog\r\nFACE\r\nA bus\r\n")
    assert read_further_text(path, store) == ["a dog", "A bus"]
    command = fit_command(recipe(embedder), runs, tmp_path / "run", "--model.tasks.evidence.further_text", path)
    assert "would not be used, as the captions recur" in refused(*command)
    for text, cause in {"\n": "has 0 captions", "a\n" * (MAX_LINES + 1): "Give 1 to", "a " * 9000: "has over"}.items():
        path.write_text(text)
        with pytest.raises(UserError, match=cause):
            read_further_text(path, store)
    with pytest.raises(UserError, match=r"must be a \.txt"):
        read_further_text(tmp_path / "more.json", store)
