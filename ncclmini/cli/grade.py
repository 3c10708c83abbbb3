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
from ncclmini.cli.messages import say
from ncclmini.errors import InvalidArgument
from ncclmini.savefile import file_named, save_text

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
    folder, output = file_named(arguments.folder), arguments.output
    names = [file.relative_to(folder) for file in sorted(folder.rglob("*.ipynb"))]
    names = [name for name in names if not any(part == "solutions" or part[0] == "." for part in name.parts)]
    if not names:
        raise InvalidArgument(
            f"There is no notebook in {folder}. Give the folder that holds the .ipynb files."
        )
    if output and not file_named(output).parent.is_dir():
        raise InvalidArgument(f"There is no folder {file_named(output).parent}. Make it, or choose another.")
    if output and file_named(output).exists() and not arguments.force:
        raise InvalidArgument(f"{output} exists. Choose another name, or add --force.")
    say("warning", f"Executing the code of {len(names)} notebooks with your rights. This is no sandbox.")
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(COLUMNS)
    for name in names:
        writer.writerow(map(_as_text, (name.as_posix(), *_marks(folder / name, arguments.time_limit))))
    if output:
        save_text(output, table.getvalue(), overwrite=arguments.force)
    else:
        print(table.getvalue(), end="")


def _marks(notebook: Path, time_limit: int) -> tuple[object, ...]:
    """A notebook belongs to the chapter whose exercises it names most, whatever the file is called."""
    from ncclmini.course.catalogue import chapters
    from ncclmini.course.marking import code_of

    try:
        named = set(re.findall(r"""check\(\s*["'](\w+)""", "\n".join(code_of(notebook))))
    except InvalidArgument as error:
        return "", "unreadable", 0, "", "", "", str(error)
    chapter = max(chapters(), key=lambda one: sum(exercise.name in named for exercise in one.exercises))
    exercises = [exercise.name for exercise in chapter.exercises]
    if named.isdisjoint(exercises):
        return "", "no exercises", 0, "", "", "", ""
    status, verdicts, error_text = _execute(notebook, time_limit)
    passed, failed = (
        [name for name in exercises if verdicts.get(name) == kind] for kind in ("passed", "tried")
    )
    return chapter.number, status, len(passed), len(exercises), " ".join(passed), " ".join(failed), error_text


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
        return status, verdicts, errors.read_text("utf-8", "replace")[:200] if errors.is_file() else ""


def _as_text(value: object) -> str:
    """A spreadsheet runs a cell that starts like a formula, and a terminal obeys control characters."""
    text = "".join(character if character.isprintable() else " " for character in str(value))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
