"""`decode-cli study make` and `study score`. The page itself is in test_study_page.py."""

import json
import re
import shutil

import numpy as np
import pytest
from browsers import HOSTILE
from commands import call, cli, fit, predict, refused
from PIL import Image

N_TRIALS = 41


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("pictures")
    for number, folder in enumerate(("true", "ours", "theirs")):
        (root / folder).mkdir()
        for index in range(50):
            Image.new("RGB", (20, 20), (5 * index, 90 * number, 0)).save(root / folder / f"{index}.png")
    return root


@pytest.fixture(scope="module")
def study(folders):
    cli(*make(folders / "ours", folders / "theirs", folders / "true", folders / "study"), "--trials", N_TRIALS)
    return folders / "study"


@pytest.fixture
def key(study):
    return json.loads((study / "key.json").read_text())


def make(first, second, true, out):
    return "study", "make", first, second, "--true", true, "--out", out


def response(key, participant="someone"):
    """A file as the first version of the page saved it, of someone who always prefers the first method."""
    pairs = [("first", "second")] * N_TRIALS + [("true", "first")] * 2
    answers = [
        {"item": index, "left": item[left], "right": item[right], "chosen": "left", "milliseconds": 900}
        for index, (item, (left, right)) in enumerate(zip(key["items"], pairs, strict=False))
    ]
    return {"study": key["study"], "participant": participant, "answers": answers}


def interrupt(sent, index):
    answer = sent["answers"].pop(index)
    sent.setdefault("interrupted", []).append({name: answer[name] for name in ("item", "left", "right")})


def write(folder, *responses):
    for number, sent in enumerate(responses):
        (folder / f"{number}.json").write_text(json.dumps(sent))
    return folder


def score(study, *paths):
    return json.loads(cli("study", "score", study, *paths))


def test_the_page_is_blind(study, key):
    page = (study / "page/index.html").read_text()
    assert not re.search(r"\b(ours|theirs)\b", page)
    first_comes_first = [page.index(item["first"]) < page.index(item["second"]) for item in key["items"]]
    assert 5 < sum(first_comes_first) < 45
    assert {Image.open(path).size for path in (study / "page/pictures").iterdir()} == {(425, 425)}


def test_names_stay_text_and_out_of_the_page(folders, tmp_path):
    name = HOSTILE.replace("/", "")
    for folder in ("true", "ours", "theirs"):
        (tmp_path / folder).mkdir()
        shutil.copy(folders / folder / "0.png", tmp_path / folder / f"{name}.png")
    printed = cli(*make(tmp_path / "ours", tmp_path / "theirs", tmp_path / "true", tmp_path / "study"))
    assert "1 of the 1 items" in printed
    assert json.loads((tmp_path / "study/key.json").read_text())["items"][0]["name"] == name
    assert "document.title" not in (tmp_path / "study/page/index.html").read_text()


def test_a_study_from_two_folders_of_predictions_and_a_store(trials, tiny, folders, tmp_path):
    best = fit(tiny.ridge, trials, tmp_path / "run")
    out = predict(best, trials, tmp_path / "out")
    mixed = predict(best, trials, tmp_path / "mixed", "--control", "shuffled")
    cli(*make(out, mixed, trials, tmp_path / "study"))
    assert len(list((tmp_path / "study/page/pictures").iterdir())) == 3 * 6
    other = tmp_path / "other"
    assert refused(*make(out, mixed, tmp_path / "typo.h5", other)).startswith(f"--true {tmp_path / 'typo.h5'}: no such")
    assert "Give the store as --true" in refused(*make(out, mixed, folders / "true", other))
    assert "ours holds pictures but no predictions.jsonl" in refused(*make(out, folders / "ours", trials, other))


def test_make_blames_the_argument_that_is_wrong(folders, tmp_path):
    ours, theirs, true, out = folders / "ours", folders / "theirs", folders / "true", tmp_path / "study"
    typo, empty, link = tmp_path / "typo", tmp_path / "empty", tmp_path / "link"
    empty.mkdir()
    link.symlink_to(ours)
    for arguments, message in [
        ((ours, theirs, typo), f"--true {typo}: no such file or folder"),
        ((ours, theirs, empty), f"--true {empty} holds no pictures"),
        ((ours, theirs, true / "0.png"), f"--true: {true / '0.png'}"),
        ((ours, typo, true), f"{typo}: no such folder"),
        ((ours / "0.png", theirs, true), f"{ours / '0.png'} is not a folder"),
        ((ours, empty, true), f"{empty} holds no pictures"),
        ((ours, ours, true), f"{ours} and {ours} are the same folder"),
        ((ours, link, true), f"{ours} and {link} are the same folder"),
        ((ours, true, true), f"--true {true} is also given as a method"),
    ]:
        assert refused(*make(*arguments, out)).startswith(message)
    assert "--trials is 0" in refused(*make(ours, theirs, true, out), "--trials", 0)
    assert not out.exists()


def test_make_says_that_videos_cannot_be_compared(folders, runs, tmp_path):
    videos, decoded, ours = tmp_path / "videos", tmp_path / "decoded", folders / "ours"
    for folder in (videos, decoded):
        folder.mkdir()
        (folder / "0.mp4").touch()
    line = {"subject": "01", "run": "1", "video": "0.mp4", "shots": [{"onset": 0, "duration": 2}]}
    (decoded / "predictions.jsonl").write_text(json.dumps(line))
    for true in (runs, folders / "true"):
        assert refused(*make(videos, ours, true, tmp_path / "study")).startswith(f"{videos} holds videos")
    message = refused(*make(decoded, ours, runs, tmp_path / "study"))
    assert message.startswith(f"{decoded} holds the predictions of runs")


def test_make_warns_of_pictures_that_are_the_same(folders, tmp_path):
    copy = shutil.copytree(folders / "theirs", tmp_path / "copy")
    shutil.copy(folders / "ours/3.png", copy)
    shutil.copy(folders / "true/7.png", copy)
    status, _, warning = call(make(folders / "ours", copy, folders / "true", tmp_path / "study"))
    assert not status
    assert "In 2 of the items, two of the three pictures are the same (3, 7)" in warning


def test_careless_participants_are_left_out(study, key, tmp_path):
    rng, responses = np.random.default_rng(0), [response(key, str(person)) for person in range(12)]
    for sent in responses:
        for answer in sent["answers"][:N_TRIALS]:
            answer["chosen"] = "left" if rng.random() < 0.7 else "right"
    responses[0]["answers"][-1]["chosen"] = "right"
    del responses[1]["answers"][0]
    result = score(study, write(tmp_path, *responses))
    assert list(result["excluded"].values()) == ["failed a sentinel", "incomplete"]
    assert (result["n_participants"], result["n_trials"], result["n_interrupted"]) == (10, 410, 0)
    n_first = sum(answer["chosen"] == "left" for sent in responses[2:] for answer in sent["answers"][:N_TRIALS])
    assert result["first_preferred"] == pytest.approx(n_first / 410)
    assert 0.5 < result["interval"][0] < 0.7 < result["interval"][1]
    (tmp_path / "later").mkdir()
    (tmp_path / "later/copy.json").write_bytes((tmp_path / "3.json").read_bytes())
    (tmp_path / "4.json").rename(tmp_path / "later/4.json")
    assert json.loads(cli("study", "score", study, tmp_path))["n_trials"] == 410
    (tmp_path / "later/copy.json").write_text(json.dumps(responses[3] | {"answers": responses[3]["answers"][:5]}))
    assert "one participant" in refused("study", "score", study, tmp_path)


def test_interrupted_trials_count_for_neither_method(study, key, tmp_path):
    allowed, too_many = response(key, "allowed"), response(key, "too many")
    for sent, count in ((allowed, 4), (too_many, 5)):
        for _ in range(count):
            interrupt(sent, 0)
    allowed["answers"][0]["chosen"] = "right"
    result = score(study, write(tmp_path, allowed, too_many))
    assert (result["first_preferred"], result["n_trials"], result["n_interrupted"]) == (pytest.approx(36 / 37), 37, 4)
    assert list(result["excluded"].values()) == ["interrupted too often"]


def test_an_interrupted_catch_trial_must_be_made_up(study, key, tmp_path):
    dodged, made_up = response(key, "dodged"), response(key, "made up")
    for sent in (dodged, made_up):
        interrupt(sent, -1)
    spare = key["items"][49]
    made_up["answers"].append({"item": 49, "left": spare["second"], "right": spare["true"], "chosen": "right"})
    result = score(study, write(tmp_path, dodged, made_up))
    assert (result["excluded"], result["n_trials"]) == ({str(tmp_path / "0.json"): "incomplete"}, N_TRIALS)


def test_score_says_what_it_did_not_find(study, key, tmp_path):
    assert refused("study", "score", study, tmp_path).startswith(f"there is no answer file in {tmp_path}")
    assert "no answer file" in refused("study", "score", study, study)
    assert "typo: no such file or folder" in refused("study", "score", study, tmp_path / "typo")
    assert "key.json: no such file" in refused("study", "score", study / "page", tmp_path)
    write(tmp_path, response(key) | {"answers": []})
    assert "no participant is left of 1 (incomplete: 1)" in refused("study", "score", study, tmp_path)
    assert "not a response" in refused("study", "score", study, shutil.copy(study / "key.json", tmp_path))
    (tmp_path / "key.json").write_text(json.dumps(key | {"trials": "many"}))
    assert "is not a study's key (trials: " in refused("study", "score", tmp_path, tmp_path)


def test_score_names_the_field_that_is_wrong(study, key, tmp_path):
    for change, message in [
        ({"chosen": "up"}, "answers[3].chosen: Input should be 'left' or 'right'"),
        ({"item": -1}, "answers[3].item: "),
        ({"item": 50}, "answers[3].item: it is 50"),
        ({"right": "other.jpg"}, "answers[3].right: 'other.jpg' is not a picture of item 3"),
        ({"right": key["items"][3]["first"]}, "answers[3]: left and right are the same"),
        (response(key)["answers"][0], "answers[3].item: item 0 has had its trial already"),
    ]:
        sent = response(key)
        sent["answers"][3] |= change
        assert message in refused("study", "score", study, write(tmp_path, sent))
    for change, message in [
        ({"study": "another"}, "study: it is from another study"),
        ({"participant": None}, "participant: "),
        ({"interrupted": [{"item": 0}]}, "interrupted[0].left: Field required"),
    ]:
        assert f"0.json is not a response to this study ({message}" in refused(
            "study", "score", study, write(tmp_path, response(key) | change)
        )
