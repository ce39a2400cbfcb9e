import json
import os
import shutil
import subprocess
import sys
import zipfile

import lab
import pytest
from commands import cli, refused
from places import ROOT

from fmri_decode import __version__


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, ROOT], check=True)
    files = [path for path in (ROOT / "fmri_decode").rglob("*") if path.is_file() and path.suffix != ".pyc"]
    (wheel,) = tmp_path.glob("*.whl")
    assert {path.relative_to(ROOT).as_posix() for path in files} <= set(zipfile.ZipFile(wheel).namelist())


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_runs_an_analysis_outside_the_checkout(source, tiny, tmp_path):
    checkout, site, work = (tmp_path / name for name in ("checkout", "site", "work"))
    shutil.copytree(ROOT / "fmri_decode", checkout / "fmri_decode", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, checkout)
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, checkout], check=True)
        (package,) = tmp_path.glob("*.whl")
    else:
        git = ["git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@example.org"]
        for arguments in (["init"], ["add", "."], ["commit", "--message", "all"]):
            subprocess.run([*git, *arguments], check=True)
        package = f"git+{checkout.as_uri()}"
    options = ["--no-deps", "--no-build-isolation", "--no-index", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, package], check=True)
    shutil.rmtree(checkout)
    manifest = lab.write_runs(work)

    def run(*command):
        return subprocess.check_output(command, cwd=work, env=os.environ | {"PYTHONPATH": str(site)}, text=True)

    assert run(sys.executable, "-c", "import fmri_decode; print(fmri_decode.__file__)").startswith(str(site))
    assert run(site / "bin/decode-cli", "--version").split() == ["fmri-decode", __version__]
    said = run(site / "bin/decode-cli", "run", manifest.name, "--out", "results", "--config", tiny.ridge[1])
    assert "The decoder beats chance" in said
    assert json.loads((work / "results/metrics.json").read_text())["version"] == __version__


def test_the_command_line_starts_without_torch():
    code = (
        "import sys, fmri_decode.cli, fmri_decode.importers.datasets.cc2017.packaged; sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_demo_does_not_write_into_a_folder_in_use(tmp_path):
    (tmp_path / "mine.txt").touch()
    assert "not an empty folder" in refused("demo", "--out", tmp_path)


@pytest.mark.slow
def test_the_demo_ends_with_its_reports(tiny, tmp_path):
    printed = cli("demo", "--out", tmp_path, "--", "--config", tiny.mindshot[1])
    assert "SIMULATED" in printed
    assert printed.split()[-2:] == [(tmp_path / name / "report.html").as_uri() for name in ("video", "pictures")]
    assert (tmp_path / "video" / "side-by-side-1.mp4").stat().st_size > 10_000
    assert (tmp_path / "pictures" / "grid.png").stat().st_size > 10_000
