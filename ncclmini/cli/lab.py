"""Open a working copy of the course in JupyterLab, making it first if need be.

Options for JupyterLab go after --.

example: ncclmini lab my-course -- --port=8899
"""

import os
import signal
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from importlib.util import find_spec
from pathlib import Path

from ncclmini.cli.copy import copy_course
from ncclmini.errors import InvalidArgument
from ncclmini.savefile import file_named

SUMMARY = "open a working copy of the course in JupyterLab"

FIRST_CHAPTER, USUAL_FOLDER = "00_start_here.ipynb", "my-course"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "words",
        nargs="*",
        metavar="DIR",
        help=f"default: this folder if it is a copy, and else {USUAL_FOLDER}",
    )


def run(arguments: Namespace) -> None:
    options, folder = list(arguments.words), "." if Path(FIRST_CHAPTER).exists() else USUAL_FOLDER
    if options and not options[0].startswith("-"):
        folder = options.pop(0)
    if not all(option.startswith("-") for option in options):
        raise InvalidArgument("Give one folder first, and write JupyterLab's options like --port=8899.")
    if find_spec("jupyterlab") is None:
        raise InvalidArgument("JupyterLab is not installed. Install ncclmini again, with its [course] extra.")
    print(copy_course(file_named(folder)), flush=True)
    server = subprocess.Popen(lab_command(file_named(folder), options))
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the server too, which shuts down in order
    signal.signal(signal.SIGTERM, lambda *_: server.terminate())
    if server.wait() > 0:
        raise InvalidArgument("JupyterLab stopped with an error, which it gives above.")


def lab_command(folder: Path, options: list[str]) -> list[str]:
    """JupyterLab makes a new token at every start, and prints it as part of the address."""
    as_root = ["--allow-root"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    where = [f"--ServerApp.root_dir={folder.resolve()}", f"--LabApp.default_url=/lab/tree/{FIRST_CHAPTER}"]
    return [sys.executable, "-m", "jupyterlab", "--ip=127.0.0.1", *where, *as_root, *options]
