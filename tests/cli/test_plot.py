import sys
from pathlib import Path

import pytest

SWEEP = "perf all_gather --cluster ideal -b 8 -e 1M -f 16"


@pytest.mark.parametrize(("name", "start"), [("a.png", b"\x89PNG"), ("a.SVG", b"<?xml"), ("a.pdf", b"%PDF")])
def test_the_suffix_chooses_the_format_and_the_table_is_still_printed(output_of, name, start):
    assert output_of(f"{SWEEP} --plot {name}") == output_of(SWEEP)
    assert Path(name).read_bytes().startswith(start)


def test_the_plot_says_that_it_is_simulated_and_names_the_choice(output_of):
    output_of(f"{SWEEP} --proto LL --plot a.svg")
    svg = Path("a.svg").read_text(encoding="utf-8")
    assert "(simulated)" in svg
    assert "Ring, LL" in svg


def test_a_file_is_replaced_only_with_force(output_of, error_of):
    Path("a.png").write_bytes(b"mine")
    assert "--force" in error_of(f"{SWEEP} --plot a.png")
    assert Path("a.png").read_bytes() == b"mine"
    output_of(f"{SWEEP} --plot a.png --force")
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--plot a.txt", ".png, .svg, .pdf"),
        ("--plot nowhere/a.png", "no folder"),
        ("--plot a.png -d all", "one sweep"),
        ("--plot a.png -e 8", "no plot"),
    ],
)
def test_a_plot_that_cannot_be_made_leaves_no_file(error_of, flags, cause):
    assert cause in error_of(f"{SWEEP} {flags}")
    assert list(Path().iterdir()) == []


def test_without_matplotlib_the_error_says_what_to_install(error_of, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "pip install matplotlib" in error_of(f"{SWEEP} --plot a.png")
