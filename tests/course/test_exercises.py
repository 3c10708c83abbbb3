"""What must hold for every chapter's exercises. `-k ch05` selects one chapter."""

import ast
import linecache
import runpy
from pathlib import Path

import pytest

from ncclmini.course import catalogue
from ncclmini.course.verdict import judge
from tools.chapter_source import CHAPTERS, read_chapter

REGISTERED = {chapter.number: chapter for chapter in catalogue.chapters()}
SOURCES = {source.name[:2]: source for source in CHAPTERS}
every_chapter = pytest.mark.parametrize("number", sorted(REGISTERED | SOURCES), ids="ch{}".format)
every_exercise = pytest.mark.parametrize(
    ("number", "exercise"),
    [
        pytest.param(number, exercise, id=f"ch{number}-{exercise.name}")
        for number, chapter in REGISTERED.items()
        for exercise in chapter.exercises
    ],
)


def checked_names(tree):
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    return [call.args[0].value for call in calls if getattr(call.func, "id", None) == "check"]


def code_cells(number, solved):
    cells = read_chapter(SOURCES[number], solved=solved)
    return [(cell.source, ast.parse(cell.source)) for cell in cells if cell.cell_type == "code"]


def answer_in_chapter(number, name, solved):
    """Run the imports that come before the exercise's cell, then the cell. Return what it hands to check."""
    namespace, answers = {"__name__": "__main__"}, {}
    for source, tree in code_cells(number, solved):
        imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
        exec(compile(ast.Module(imports, []), "<imports>", "exec"), namespace)
        if name in checked_names(tree):
            assert "check" in namespace, "import check before the first exercise"
            namespace["check"] = answers.__setitem__
            filename = f"<cell {name}, solved={solved}>"
            linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
            rest = [node for node in tree.body if node not in imports]
            exec(compile(ast.Module(rest, []), filename, "exec"), namespace)
            return answers[name]
    pytest.fail(f'no cell of chapter {number} calls check("{name}", ...)')


@every_chapter
def test_each_registered_exercise_appears_once_in_its_chapter(number):
    assert not REGISTERED[number].problem
    checked = [name for _, tree in code_cells(number, solved=False) for name in checked_names(tree)]
    assert sorted(checked) == sorted(exercise.name for exercise in REGISTERED[number].exercises)


@every_chapter
def test_four_to_six_exercises_and_at_least_half_are_code(number):
    answers = [answer_in_chapter(number, item.name, solved=True) for item in REGISTERED[number].exercises]
    assert 4 <= len(answers) <= 6
    assert 2 * sum(map(callable, answers)) >= len(answers)


@every_exercise
def test_name_is_unique_and_there_are_two_or_three_hints(number, exercise):
    names = [other.name for chapter in REGISTERED.values() for other in chapter.exercises]
    assert names.count(exercise.name) == 1
    assert 2 <= len(exercise.hints) <= 3


@every_exercise
def test_solution_passes(number, exercise):
    verdict = judge(exercise, answer_in_chapter(number, exercise.name, solved=True))
    assert verdict.text.startswith("Passed: "), verdict.text


@every_exercise
def test_stub_is_not_started(number, exercise):
    verdict = judge(exercise, answer_in_chapter(number, exercise.name, solved=False))
    assert verdict.text.startswith("Not started."), verdict.text


@every_exercise
def test_plausible_mistakes_fail_with_useful_feedback(number, exercise):
    path = Path(__file__).parent / "mistakes" / f"ch{number}.py"
    mistakes = runpy.run_path(str(path), run_name="mistakes")["MISTAKES"].get(exercise.name, [])
    assert len(mistakes) >= 2
    for wrong_answer, words in mistakes:
        verdict = judge(exercise, wrong_answer)
        assert verdict.text.startswith("Not yet: "), verdict.text
        assert words, "name the words that the feedback should contain"
        assert words in verdict.text, verdict.text
