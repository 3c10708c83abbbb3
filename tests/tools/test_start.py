import pytest

import start


def test_jupyterlab_opens_chapter_00_on_localhost_and_keeps_its_token():
    command = " ".join(start.command())
    assert "--ip=127.0.0.1" in command
    assert "token" not in command.lower()
    assert (start.ROOT / command.partition("/lab/tree/")[2]).is_file()


@pytest.mark.parametrize(("word", "status"), [("--help", 0), ("tset", 2)])
def test_help_and_slips_print_the_usage_and_install_nothing(word, status, capsys, monkeypatch):
    monkeypatch.setattr(start, "set_up", pytest.fail)
    assert start.main(word) == status
    assert "start.py test" in capsys.readouterr().out
