"""Run a folder of students' notebooks against the course's own checks, and write the marks as CSV.

THIS EXECUTES THE STUDENTS' CODE, with your rights, files and network. It is no sandbox, and a determined student
can forge a mark. Run it in a container or a throwaway account.

example: ncclmini grade hand-ins/ --output marks.csv --time-limit 120
"""

import csv
import io
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from ncclmini.cli.cluster_flags import positive
from ncclmini.cli.messages import one_line, say
from ncclmini.cli.output_file import checked_output_file, write_output
from ncclmini.errors import InvalidArgument
from ncclmini.formats.text import printable
from ncclmini.savefile import file_named
from ncclmini.units import format_count

SUMMARY = "mark students' notebooks; this executes their code"

COLUMNS = (
    "notebook",
    "chapter",
    "status",
    "passed",
    "out_of",
    "passed_exercises",
    "failed_exercises",
    "first_error",
)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR", help="searched with its subfolders, except solutions/ and hidden ones")
    add("-o", "--output", metavar="FILE", help="the CSV file (default: standard output)")
    add(
        "--time-limit", type=positive, default=120, metavar="SECONDS", help="for each notebook (default: 120)"
    )
    add("--force", action="store_true", help="let --output replace a file")


def run(arguments: Namespace) -> None:
    if find_spec("IPython") is None or find_spec("matplotlib") is None:
        raise InvalidArgument(
            "Grading needs the course's packages. Install ncclmini again, with its [course] extra."
        )
    folder = file_named(arguments.folder)
    names = _notebooks_in(folder)
    output = checked_output_file(arguments.output, force=arguments.force) if arguments.output else None
    notebooks = format_count(len(names), "notebook")
    say("warning", f"Executing the code of {notebooks} with your rights. This is no sandbox.")
    table = io.StringIO()
    writer = csv.DictWriter(table, COLUMNS, lineterminator="\n")
    writer.writeheader()
    for number, name in enumerate(names, 1):
        row = {"notebook": name.as_posix(), **_marks(folder / name, arguments.time_limit)}
        writer.writerow({column: _as_text(value) for column, value in row.items()})
        say(f"{number} of {len(names)}", printable(f"{name}: {row['status']}, {row['passed']} passed"))
    if output:
        write_output(table.getvalue().encode(), output, force=arguments.force)
    else:
        print(table.getvalue(), end="")


def _notebooks_in(folder: Path) -> list[Path]:
    names = [file.relative_to(folder) for file in sorted(folder.rglob("*.ipynb"))]
    names = [name for name in names if not any(part == "solutions" or part[0] == "." for part in name.parts)]
    if not names:
        raise InvalidArgument(
            f"There is no notebook in {folder}. Give the folder that holds the .ipynb files."
        )
    return names


def _marks(notebook: Path, time_limit: int) -> dict[str, object]:
    """A notebook belongs to the chapter whose exercises it names most, whatever the file is called."""
    from ncclmini.course.catalogue import chapters
    from ncclmini.course.marking import code_of

    try:
        named = set(re.findall(r"""check\(\s*["'](\w+)""", "\n".join(code_of(notebook))))
    except InvalidArgument as error:
        return {"status": "unreadable", "passed": 0, "first_error": error}
    chapter = max(chapters(), key=lambda one: sum(exercise.name in named for exercise in one.exercises))
    exercises = [exercise.name for exercise in chapter.exercises]
    if named.isdisjoint(exercises):
        return {"status": "no exercises", "passed": 0}
    status, verdicts, error_text = _execute(notebook, time_limit)
    passed = [name for name in exercises if verdicts.get(name) == "passed"]
    failed = [name for name in exercises if verdicts.get(name) == "tried"]
    return {
        "chapter": chapter.number,
        "status": status,
        "passed": len(passed),
        "out_of": len(exercises),
        "passed_exercises": " ".join(passed),
        "failed_exercises": " ".join(failed),
        "first_error": one_line(error_text),
    }


def _execute(notebook: Path, time_limit: int) -> tuple[str, dict[str, object], str]:
    """What was passed before a crash or the time limit still counts."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        progress, errors = Path(folder, "progress"), Path(folder, "first error")
        private = {"NCCLMINI_PROGRESS": str(progress), "IPYTHONDIR": folder, "MPLBACKEND": "agg"}
        child = subprocess.Popen(
            [sys.executable, "-m", "ncclmini.course.marking", str(notebook.resolve())],
            cwd=folder,
            env=os.environ | private,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # so that whatever it starts can be stopped with it
        )
        try:
            status = "crashed" if child.wait(time_limit) else "ran"
        except subprocess.TimeoutExpired:
            status = "timed out"
        finally:
            with suppress(AttributeError, OSError):
                os.killpg(child.pid, signal.SIGKILL)
            child.kill()
            child.wait()
        verdicts = {}
        with suppress(OSError, ValueError, KeyError, TypeError):
            verdicts = dict(json.loads(progress.read_bytes())["exercises"])
        problems = [_start_of(errors)]
        if status != "ran" and (cell := _start_of(Path(folder, "cell in hand"))):
            problems.append(f"{cell}: {status}")
        return status, verdicts, "; ".join(filter(None, problems))


def _start_of(file: Path) -> str:
    return file.read_text("utf-8", "replace")[:200] if file.is_file() else ""


def _as_text(value: object) -> str:
    """A spreadsheet runs a cell that starts like a formula, and a terminal obeys control characters."""
    text = printable(str(value))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
