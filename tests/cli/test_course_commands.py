import csv
import json
import re
import shutil

import pytest

from ncclmini.cli import main
from ncclmini.cli.lab import lab_command
from tools.chapter_source import CHAPTERS, ROOT

SOLVED = ROOT / "notebooks" / "solutions" / "00_start_here.ipynb"


def test_a_copy_has_every_chapter_and_its_links_lead_somewhere(tmp_path):
    assert main(["copy", str(tmp_path / "mine")]) == 0
    for source in CHAPTERS:
        for folder in (tmp_path / "mine", tmp_path / "mine" / "solutions"):
            cells = json.loads((folder / f"{source.stem}.ipynb").read_bytes())["cells"]
            prose = "".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")
            for target in re.findall(r"\]\((?![a-z]+:|#)([^()#\s]+\.\w+)", prose):
                assert (folder / target).exists(), (source.stem, target)


def test_a_second_copy_keeps_the_learners_work_and_restores_what_is_missing(tmp_path, capsys):
    main(["copy", str(tmp_path)])
    (tmp_path / "00_start_here.ipynb").write_text("my work")
    (tmp_path / "01_wires.ipynb").unlink()
    assert main(["copy", str(tmp_path)]) == 0
    assert (tmp_path / "00_start_here.ipynb").read_text() == "my work"
    assert (tmp_path / "01_wires.ipynb").exists()
    assert "1 file added" in capsys.readouterr().out


def test_a_copy_onto_a_file_is_refused(tmp_path, capsys):
    (tmp_path / "notes").write_text("mine")
    assert main(["copy", str(tmp_path / "notes")]) == 2
    assert "Choose another folder" in capsys.readouterr().err
    assert (tmp_path / "notes").read_text() == "mine"


def test_jupyterlab_opens_chapter_00_on_localhost_and_keeps_its_token(tmp_path):
    command = " ".join(lab_command(tmp_path, []))
    assert "--ip=127.0.0.1" in command
    assert "/lab/tree/00_start_here.ipynb" in command
    assert "token=" not in command.lower()


def test_the_value_of_an_option_for_jupyterlab_is_not_taken_for_the_folder(tmp_path, error_of):
    assert "--port=8899" in error_of("lab -- --port 8899")
    assert list(tmp_path.iterdir()) == []


def hand_in(file, *cells):
    file.write_text(json.dumps({"cells": [{"cell_type": "code", "source": cell} for cell in cells]}))


def grade(folder, *options):
    assert main(["grade", str(folder), "-o", str(folder / "marks.csv"), *options]) == 0
    with (folder / "marks.csv").open(encoding="utf-8") as stream:
        return {row["notebook"]: row for row in csv.DictReader(stream)}


@pytest.fixture(scope="module")
def exercise():
    from ncclmini.course.catalogue import chapters

    return chapters()[0].exercises[0].name


def test_grading_marks_the_solutions_and_survives_broken_hand_ins(tmp_path, exercise, capsys):
    shutil.copy(SOLVED, tmp_path / "good.ipynb")
    check = f"from ncclmini.course import check\ncheck('{exercise}', 'no idea')"
    hand_in(tmp_path / "=wrong.ipynb", "print('Passed: all')", "raise ValueError('\\x1b[2J')", check)
    hand_in(tmp_path / "exits.ipynb", "import os; os._exit(3)", check)
    (tmp_path / "damaged.ipynb").write_text("{")
    marks = grade(tmp_path)
    good, wrong = marks["good.ipynb"], marks["'=wrong.ipynb"]
    assert (good["chapter"], good["status"], good["passed"], good["first_error"]) == (
        "00",
        "ran",
        good["out_of"],
        "",
    )
    assert (wrong["passed"], wrong["failed_exercises"]) == ("0", exercise)
    assert wrong["first_error"] == r"code cell 2: ValueError: \x1b[2J"
    assert (marks["exits.ipynb"]["status"], marks["damaged.ipynb"]["status"]) == ("crashed", "unreadable")
    assert marks["exits.ipynb"]["first_error"] == "code cell 1: crashed"
    said = capsys.readouterr().err
    assert "no sandbox" in said
    assert "2 of 4: damaged.ipynb: unreadable, 0 passed" in said


def test_an_endless_notebook_is_stopped(tmp_path, exercise):
    hand_in(tmp_path / "endless.ipynb", "while True: pass", f"check('{exercise}')")
    assert grade(tmp_path, "--time-limit", "1")["endless.ipynb"]["status"] == "timed out"


def test_a_folder_as_the_output_is_refused_before_any_notebook_runs(tmp_path, error_of):
    shutil.copy(SOLVED, tmp_path)
    assert "is a folder" in error_of("grade . --output . --force")


def test_grading_does_not_overwrite_earlier_marks(tmp_path):
    shutil.copy(SOLVED, tmp_path)
    (tmp_path / "marks.csv").write_text("last week")
    assert main(["grade", str(tmp_path), "-o", str(tmp_path / "marks.csv")]) == 2
    assert (tmp_path / "marks.csv").read_text() == "last week"
