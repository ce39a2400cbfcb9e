import subprocess
import sys
import zipfile

import pytest
from commands import cli, refused
from places import ROOT


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, ROOT], check=True)
    files = [path for path in (ROOT / "fmri_decode").rglob("*") if path.is_file() and path.suffix != ".pyc"]
    (wheel,) = tmp_path.glob("*.whl")
    assert {path.relative_to(ROOT).as_posix() for path in files} <= set(zipfile.ZipFile(wheel).namelist())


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
