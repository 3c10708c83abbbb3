import io
from pathlib import Path

import pytest

from ncclmini.cli import main

EXAMPLE = "goal all_reduce 3MiB --cluster h100-tcp --nodes 6 --algo Ring --proto Simple"


def test_the_schedule_carries_what_a_ring_sends(output_of):
    lines = output_of(EXAMPLE).splitlines()
    assert lines[0] == "num_ranks 6"
    sent = sum(int(line.split()[2][:-1]) for line in lines if ": send " in line)
    assert sent == 2 * (6 - 1) * 3 * 2**20


def test_a_saved_schedule_has_the_same_times_under_the_parameters_that_it_names(output_of):
    text = output_of(EXAMPLE)
    Path("ring.goal").write_text(text)
    flags = text.partition("for the parameters ")[2].partition("\n")[0]
    assert output_of(f"loggops ring.goal {flags}") == output_of(f"{EXAMPLE} --evaluate")


def test_timing_an_export_with_the_defaults_warns_and_gives_its_flags(output_of, capsys):
    Path("ring.goal").write_text(output_of(EXAMPLE))
    assert main(["loggops", "ring.goal"]) == 0
    flags = capsys.readouterr().err.partition("add: ")[2]
    assert output_of(f"loggops ring.goal {flags}") == output_of(f"{EXAMPLE} --evaluate")


def test_standard_input_and_loggopsims_defaults(output_of, monkeypatch):
    text = (
        b"\xef\xbb\xbfnum_ranks 2\r\nrank 0 {\r\nsend 11b to 1\r\n}\r\nrank 1 {\r\nrecv 11b from 0\r\n}\r\n"
    )
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text)))
    total = 2 * 1500 + 1000 + 2500 + 10 * 6
    assert output_of("loggops -").endswith(
        f"Rank 0: 1500 ns\nRank 1: {total} ns\nTime (simulated): {total} ns\n"
    )


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("goal all_reduc 1M", "Did you mean"),
        ("goal broadcast 1M --algo Tree", "Tree"),
        ("goal reduce 1M -r 8", "out of range"),
        ("loggops missing.goal", "Cannot read missing.goal"),
        ("loggops .", "Cannot read ."),
        ("loggops stuck.goal", "Rank 0's recv from rank 0 with tag 0 on line 3"),
        ("loggops stuck.goal -L -1", "L must be"),
        ("loggops stuck.goal --max-statements 2", "Line 3"),
    ],
)
def test_a_mistake_gives_one_line_and_no_schedule(error_of, line, words):
    Path("stuck.goal").write_text("num_ranks 1\nrank 0 {\nrecv 1b from 0\n}\n")
    assert words in error_of(line)
