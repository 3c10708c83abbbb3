"""Gives every notebook under test an empty progress file, so that nbval never touches a learner's.

A plugin rather than part of conftest.py, which pytest does not load when it runs notebooks/ alone.
"""

import tempfile
from pathlib import Path

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    """A notebook's kernel starts, and takes its environment, in the set-up of its first cell."""
    with pytest.MonkeyPatch.context() as patch:
        if item.path.suffix == ".ipynb":
            patch.setenv("NCCLMINI_PROGRESS", str(_folder_of(item.parent) / "progress"))
        return (yield)


_FOLDER = pytest.StashKey[tempfile.TemporaryDirectory]()


def _folder_of(notebook):
    if _FOLDER not in notebook.stash:
        notebook.stash[_FOLDER] = tempfile.TemporaryDirectory()
        notebook.config.add_cleanup(notebook.stash[_FOLDER].cleanup)
    return Path(notebook.stash[_FOLDER].name)
