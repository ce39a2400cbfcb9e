"""The recipe's choice of feature spaces and of pictures, and its subjects in one anatomical space."""

import json
import shutil
from types import SimpleNamespace

import exhibition
import lab
import numpy as np
import pytest
from commands import call, cli, fit, fit_command, predict, predict_command, refused
from exhibition import CAPTIONS, N_TRAINING
from PIL import Image

from fmri_decode import Decoder, registry
from fmri_decode.errors import UserError
from fmri_decode.io.media import frames_at
from fmri_decode.store import MOTION_FPS, Store

CLIP_TEXT = {"name": "open_clip_text"}


@pytest.fixture(scope="module")
def recipe(tiny, painters, tmp_path_factory):
    return ["image-small", exhibition.write_config(tmp_path_factory.mktemp("config"), tiny, painters)]


def scored(folder, store, *metrics):
    cli("evaluate", folder, "--store", store, "--metrics", "identification", *metrics)
    results = json.loads((folder / "metrics.json").read_text())
    return results, {name: score["value"] for name, score in results["overall"].items()}


def rank(scores):
    return (scores < scores.diagonal()[:, None]).sum(axis=1).mean() / (len(scores) - 1)


@pytest.fixture(scope="module")
def study(recipe, tiny, tmp_path_factory):
    """Four alike subjects, of whom `d` has no training data. Their voxels follow the target `image`."""
    folder = tmp_path_factory.mktemp("study")
    followed = {"name": "image", "model": tiny.image, "size": 28, "grid": 2, "output": "tokens"}
    betas = exhibition.responses(followed, "abcd")
    store = exhibition.prepare(folder, betas, untrained="d")
    status, _, said = call(fit_command(recipe, store, folder / "run"))
    assert not status, said
    out = predict(folder / "run", store, folder / "out")
    results, values = scored(out, store, "pixels")
    return SimpleNamespace(**locals(), lines=lab.read_lines(out))


def test_the_fit_and_the_report_name_the_space_that_the_voxels_follow(recipe, painters, tmp_path):
    store = exhibition.prepare(tmp_path, exhibition.responses(CLIP_TEXT | {"model": painters.vit}, "a", noise=0.5))
    said = call(fit_command(recipe, store, tmp_path / "run"))[2]
    results, values = scored(out := predict(tmp_path / "run", store, tmp_path / "out"), store)
    spaces = results["feature_spaces"]
    assert spaces["clip_text"]["share"] >= 0.7
    assert spaces["clip_text"]["rank"] > spaces["text"]["rank"] + 0.1
    assert values["rank_accuracy"] > 0.95
    assert f"clip_text {spaces['clip_text']['share']:.0%}" in said
    assert f"identify captions by clip_text ({spaces['clip_text']['share']:.0%})" in (out / "report.html").read_text()
    # The pictures have nothing to do with the captions, and so with the scans.
    lines = lab.read_lines(out)
    assert np.mean([line["supported"] for line in lines]) > 0.9
    assert not any(line["picture_supported"] for line in lines)
    assert "marked its picture as unsupported" in (out / "report.html").read_text()


def test_a_drawing_that_knows_nothing_is_no_worse_than_the_mean_picture(recipe, painters, tmp_path):
    store = exhibition.prepare(tmp_path, exhibition.responses(CLIP_TEXT | {"model": painters.vit}, "a", noise=0.5))
    run = fit(recipe, store, tmp_path / "run", "--model.renderer", "direct")
    true = registry.build("embedder", {"name": "pixels", "size": 16}).embed(exhibition.pictures())
    shots = Decoder.load(run).decode(np.load(tmp_path / "a.npy")[N_TRAINING:])
    drawn, mean = np.stack([shot.embeddings["pixels"] for shot in shots]), true[:N_TRAINING].mean(axis=0)
    assert np.square(drawn - true[N_TRAINING:]).mean() < 1.03 * np.square(mean - true[N_TRAINING:]).mean()
    assert not any(shot.picture_supported for shot in shots)


def test_pictures_are_drawn_where_the_voxels_follow_the_pixels(recipe, tmp_path):
    store = exhibition.prepare(tmp_path, exhibition.responses({"name": "pixels", "size": 16}, "a", noise=0.3))
    out = predict(fit(recipe, store, tmp_path / "run"), store, tmp_path / "out")
    lines, (_, values) = lab.read_lines(out), scored(out, store, "pixels")
    assert {(line["origin"], line["picture_supported"]) for line in lines} == {("drawn", True)}
    assert values["pixcorr"] > 0.6
    assert not any(name.startswith("retrieved") for name in values)


def test_retrieved_pictures_are_from_training_and_are_scored_under_their_own_names(study):
    out = predict(study.folder / "run", study.store, study.folder / "nearest", "--model.renderer", "gallery")
    lines, (_, values) = lab.read_lines(out), scored(out, study.store, "pixels")
    assert {line["origin"] for line in lines} == {"retrieved"}
    for line in lines:
        assert int(line["retrieved"]) < N_TRAINING
        bare = Image.open(out / line["subject"] / line["retrieved_image"])
        np.testing.assert_array_equal(bare, exhibition.pictures()[int(line["retrieved"])])
    assert values["retrieved_rank_accuracy"] > 0.8
    assert "retrieved_pixcorr" in values
    assert "pixcorr" not in values
    assert "retrieved from those of training" in (out / "report.html").read_text()
    predict(study.folder / "run", study.store, out, "--model.renderer", "none", "--overwrite")
    assert not list(out.rglob("*.png"))


def test_a_collage_is_nearer_to_what_was_decoded_than_its_nearest_picture(study):
    def agreement(n_pieces):
        decoder = Decoder.load(study.folder / "run", renderer={"name": "gallery", "collage": n_pieces})
        scans = study.betas["a"][N_TRAINING:]
        shown = [shot.picture for shot in decoder.decode(scans, "a")]
        return decoder.identify(scans, shown, subject="a").diagonal().mean()

    assert agreement(4) > agreement(1) + 0.01


def test_a_gallery_of_the_users_is_retrieved_from_and_named(study, tmp_path):
    for number in range(N_TRAINING, len(CAPTIONS)):
        (tmp_path / "mine").mkdir(exist_ok=True)
        shutil.copy(study.folder / f"pictures/{number}.png", tmp_path / "mine")
    out = predict(study.folder / "run", study.store, tmp_path / "out", "--gallery", tmp_path / "mine")
    lines = lab.read_lines(out)
    assert np.mean([line["retrieved"] == f"{line['stimulus']}.png" for line in lines]) > 0.8
    assert not any("picture_supported" in line for line in lines)
    scored(out, study.store)
    assert "retrieved from mine" in (out / "report.html").read_text()
    (tmp_path / "words.txt").write_text("a cat\na dog\n")
    command = predict_command(study.folder / "run", study.store, tmp_path / "no", "--gallery", tmp_path / "words.txt")
    assert "must hold pictures" in refused(*command)


def test_identify_gives_the_rank_of_pictures_that_evaluate_reports(study):
    scores = Decoder.load(study.folder / "run").identify(
        study.betas["b"][N_TRAINING:], exhibition.pictures()[N_TRAINING:], subject="b"
    )
    assert rank(scores) == pytest.approx(study.results["subjects"]["b"]["picture_rank_accuracy"]["value"], abs=1e-4)
    assert rank(scores) > 0.95


def test_a_candidate_may_have_several_captions(study):
    decoder, scans = Decoder.load(study.folder / "run"), study.betas["a"][N_TRAINING:]
    one, other = CAPTIONS[:2]
    scores = decoder.identify(scans, [one, other, [one, one], [one, other]], subject="a")
    np.testing.assert_allclose(scores[:, 2], scores[:, 0], atol=1e-5)
    # The cosine with a mean lies in the plane of the cosines with its parts, and on their side.
    weights, error = np.linalg.lstsq(scores[:, :2], scores[:, 3])[:2]
    assert error < 1e-8
    assert (weights > 0.2).all()
    with pytest.raises(UserError, match="candidate 2"):
        decoder.identify(scans, [one, []], subject="a")


def test_a_person_with_no_training_data_is_decoded_by_the_others_maps(study):
    assert "A person with no training data can be decoded" in study.said
    assert {line["subject"] for line in study.lines if line.get("new_subject")} == {"d"}
    reported = study.results["subjects"]["d"]["picture_rank_accuracy"]["value"]
    assert reported > 0.95
    assert "had no training data of d" in (study.out / "report.html").read_text()
    scores = Decoder.load(study.folder / "run").identify(
        study.betas["d"][N_TRAINING:], exhibition.pictures()[N_TRAINING:], new_subject=True
    )
    assert rank(scores) == pytest.approx(reported, abs=1e-4)


def test_sharing_a_grid_alone_lets_no_new_person_in(recipe, study, tmp_path):
    store = exhibition.prepare(tmp_path, exhibition.responses(study.followed, "abcd", is_alike=False), untrained="d")
    status, _, said = call(fit_command(recipe, store, tmp_path / "run"))
    assert not status
    assert "no training data" not in said
    assert "has a subject 'd'" in refused(*predict_command(tmp_path / "run", store, tmp_path / "out"))
    with pytest.raises(UserError, match="adapt"):
        Decoder.load(tmp_path / "run").decode(np.load(tmp_path / "d.npy"), new_subject=True)


@pytest.mark.parametrize("captions", [CAPTIONS, ["face", "house", "cat", "chair"] * 30], ids=["open", "recurring"])
def test_the_others_maps_give_no_held_out_stimulus_away(recipe, tmp_path, captions):
    """All respond alike to each picture, but with nothing to do with it. Each has an order and names of their own."""
    rng = np.random.default_rng(0)
    common = rng.normal(size=(len(CAPTIONS), exhibition.N_VOXELS))
    exhibition.prepare(tmp_path, {subject: common + 0.3 * rng.normal(size=common.shape) for subject in "abc"})
    rows = [
        row | {"stimulus": row["subject"] + row["stimulus"], "caption": captions[int(row["row"])]}
        for row in rng.permutation(lab.read_table(tmp_path / "trials.tsv"))
    ]
    cli("prepare", "trials", lab.write_table(tmp_path / "own.tsv", rows), "--out", store := tmp_path / "own.h5")
    status, _, said = call(fit_command(recipe, store, tmp_path / "run"))
    assert not status
    assert said.count("no output will be supported") == 3
    assert "no training data" not in said


def test_near_twins_in_training_do_not_pass_for_decoding(recipe, tmp_path):
    """The second half of training shows the first half's pictures a little brighter, and evokes the same responses."""
    rng, half = np.random.default_rng(0), N_TRAINING // 2
    betas = rng.normal(size=(len(CAPTIONS), exhibition.N_VOXELS))
    betas[half:N_TRAINING] = betas[:half] + 0.3 * rng.normal(size=betas[:half].shape)
    exhibition.prepare(tmp_path, {"a": betas})
    for number, picture in enumerate(exhibition.pictures()[:half], half):
        picture.point(lambda value: value + 1).save(tmp_path / f"pictures/{number}.png")
    rows = [row | {"caption": ""} for row in lab.read_table(tmp_path / "trials.tsv")]
    cli("prepare", "trials", lab.write_table(tmp_path / "twins.tsv", rows), "--out", store := tmp_path / "twins.h5")
    assert "NOT clearly above chance" in call(fit_command(recipe, store, tmp_path / "run"))[2]


def test_run_decodes_a_person_with_no_training_data(recipe, study, tmp_path):
    options = ["--config", recipe[1], "--metrics", "identification", "--model.renderer", "none"]
    assert "had no training data of d" in " ".join(cli("run", study.store, "--out", tmp_path, *options).split())


def test_a_fitted_validation_split_is_never_scored_as_held_out(recipe, study, tmp_path):
    assert "cross_validated_rank_accuracy" in study.said
    arguments = ["validate", "--data.store", study.store, "--ckpt_path"]
    printed = cli(*arguments, study.folder / "run")
    assert "cross_validated" in printed
    assert "word_f1" not in printed
    apart = fit(recipe, study.store, tmp_path / "run", "--model.tasks.evidence.fits_validation", "false")
    assert "word_f1" in cli(*arguments, apart)


def test_a_block_design_loads_no_further_model(tiny, runs, trials, tmp_path):
    absent = {name: {"model": str(tmp_path / "absent")} for name in ("clip_text", "image", "layout", "clip_image")}
    overlay = json.dumps({"targets": {"text": {"model": tiny.text}} | absent})
    for preset, store in (("video-small", runs), ("image-small", trials)):
        out = predict(fit([preset], store, tmp_path / preset, "--model", overlay), store, tmp_path / f"{preset}-out")
        assert json.loads((out / "model.json").read_text())["spaces"].keys() <= {"text", "pixels"}


def test_a_generator_starts_from_the_nearest_picture_where_that_did_better(study, tiny, painters, tmp_path):
    latents = {"prompt": {"model": painters.sd}, "vae": {"model": painters.sd, "size": 4}}
    targets = exhibition.targets(tiny, painters) | latents
    overlay = json.dumps({"targets": targets, "renderer": {"steps": 2, "samples": 1}})
    decoder = Decoder.load(fit(["image"], study.store, tmp_path / "run", "--model", overlay, "--data.subjects", "[a]"))
    nearest = Decoder.load(tmp_path / "run", renderer="gallery").decode(study.betas["a"][-2:])
    for shot, retrieved in zip(decoder.decode(study.betas["a"][-2:]), nearest, strict=True):
        assert (shot.picture_origin, retrieved.picture_origin) == ("generated", "retrieved")
        assert shot.picture_confidence == retrieved.picture_confidence > 0


def test_a_retrieved_clip_is_played_in_a_loop(tiny, webvid, tmp_path, monkeypatch):
    options = ["--model.renderer", "gallery", "--data.clip", "runs"]
    run = fit(["video-small", tiny.ridge[1]], webvid, tmp_path / "run", *options)
    colours = [(200, 0, 0), (0, 200, 0), (0, 0, 200)]  # the store's own clips are of one colour throughout
    monkeypatch.setattr(Store, "motion", lambda *_: [Image.new("RGB", (16, 16), colour) for colour in colours])
    line = lab.read_lines(out := predict(run, webvid, tmp_path / "out"))[0]
    shot = max((shot for shot in line["shots"] if "retrieved" in shot), key=lambda shot: shot["duration"])
    times = shot["onset"] + (np.arange(6) + 0.5) / MOTION_FPS
    shown = [frame.getpixel((frame.width // 2, frame.height // 2)) for frame in frames_at(out / line["video"], times)]
    np.testing.assert_allclose(shown, colours * 2, atol=8)
