"""Make a working copy of the course: the chapters, their solutions, and the pages that they link to.

No file is ever overwritten. Run it again to get back whatever you have deleted or renamed.

example: ncclmini copy my-course
"""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

from ncclmini.datafiles import data_path, shipped
from ncclmini.errors import InvalidArgument
from ncclmini.savefile import file_named
from ncclmini.units import format_count

SUMMARY = "make a working copy of the course"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="made if it does not exist")


def run(arguments: Namespace) -> None:
    print(copy_course(file_named(arguments.folder)))


def copy_course(folder: Path) -> str:
    """Returns what it did, in words."""
    added = kept = 0
    try:
        for name, content in _files():
            if _add(folder / name, content):
                added += 1
            else:
                kept += 1
    except OSError as error:
        raise InvalidArgument(
            f"Cannot copy the course to {folder}: {error.strerror}. Choose another folder."
        ) from None
    done = f"{folder}: {format_count(added, 'file')} added"
    if not kept:
        return f"{done}."
    return (
        f"{done}, and {kept} left as they were. For the newest version of one, rename yours and copy again."
    )


def _files() -> Iterator[tuple[Path, bytes]]:
    """In a checkout the chapters are in notebooks/, beside docs/. In a copy they are one level up, so links change."""
    notebooks, docs = shipped("notebooks"), shipped("docs")
    for pattern in ("[0-9][0-9]_*.ipynb", "solutions/[0-9][0-9]_*.ipynb", "reference/*.md"):
        for file in sorted(notebooks.glob(pattern)):
            yield (
                file.relative_to(notebooks),
                re.sub(rb"\]\(\.\./((?:\.\./)?(?:docs|data)/)", rb"](\1", file.read_bytes()),
            )
    for file in sorted(docs.glob("*.md")):
        yield Path("docs", file.name), file.read_bytes().replace(b"](../notebooks/", b"](../")
    yield Path("data", "README.md"), data_path("README.md").read_bytes()


def _add(file: Path, content: bytes) -> bool:
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        stream = file.open("xb")
    except FileExistsError:
        return False
    try:
        with stream:
            stream.write(content)
    except BaseException:
        file.unlink()  # or the next copy would take half a file for the learner's work
        raise
    return True
