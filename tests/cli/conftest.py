import json
import os
import shlex

import pytest

from ncclmini.cli import main


@pytest.fixture(autouse=True)
def clean_shell(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("NCCL_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def output_of(capsys):
    """What a command prints. It must succeed, and without a warning."""

    def run(line):
        code = main(shlex.split(line))
        out, err = capsys.readouterr()
        assert (code, err) == (0, "")
        return out

    return run


@pytest.fixture
def perf_json(output_of):
    return lambda flags: json.loads(output_of(f"perf {flags} --json"))


@pytest.fixture
def error_of(capsys):
    """The error of a command. It must be a single line, with exit code 2 and no other output."""

    def run(line):
        code = main(shlex.split(line))
        out, err = capsys.readouterr()
        assert (code, out, err.count("\n")) == (2, "", 1)
        assert err.startswith("ncclmini: error: ")
        return err

    return run
