from pathlib import Path

import pytest

import start


def test_it_opens_a_copy_that_git_ignores():
    *_, verb, _, folder, option = start.command("--no-browser")
    assert (verb, option) == ("lab", "--no-browser")
    assert f"/{Path(folder).name}/" in (start.ROOT / ".gitignore").read_text().split()


@pytest.mark.parametrize(("word", "status"), [("--help", 0), ("tset", 2)])
def test_help_and_slips_print_the_usage_and_install_nothing(word, status, capsys, monkeypatch):
    monkeypatch.setattr(start, "set_up", pytest.fail)
    assert start.main(word) == status
    assert "start.py test" in capsys.readouterr().out
