import pytest

import ncclmini as nm
from ncclmini.analysis.report import NOTEBOOKS
from tests.nccl_tests_text import FOOTER, H100, SIZES, all_reduce_rows, header, output, text_of
from tools.chapter_source import CHAPTERS


def levels(text, cluster=None):
    return [finding.level for finding in nm.read(text).explain(cluster).findings]


@pytest.mark.parametrize(
    ("ranks", "nodes", "gpu", "busbw", "level"),
    [
        (8, 1, H100, 450, "note"),
        (8, 1, H100, 40, "alarm"),
        (16, 2, H100, 400, "note"),
        (16, 2, H100, 23, "cannot tell"),  # one NIC would do that
        (16, 2, H100, 5, "alarm"),
        (8, 1, "NVIDIA H100 PCIe", 15, "cannot tell"),
        (16, 2, "Toy", 2, "alarm"),
        (16, 2, "Toy", 11, "cannot tell"),
        (2, 2, "Toy", 2, "cannot tell"),  # small cloud machines have no more
        (2, 1, "Toy", 0.7, "alarm"),
        (2, 1, "Toy", 22, "cannot tell"),
        (2, 1, "Toy", 70, "alarm"),
        (2, 1, "Quadro GV100", 70, "cannot tell"),
        (2, 1, "Toy", 210, "cannot tell"),
    ],
)
def test_bandwidth(ranks, nodes, gpu, busbw, level):
    assert levels(output(ranks, nodes, gpu, busbw)) == [level]


def test_a_named_machine_settles_the_question():
    text = output(16, 2, busbw=23)
    assert levels(text, "dgx-h100") == ["alarm"]
    assert levels(text, nm.Cluster.preset("dgx-h100", nic_gbps=25)) == ["note"]
    assert levels(output(), "pcie-box-8") == ["cannot tell"]


@pytest.mark.parametrize(("cluster", "message"), [("gh200", "do not fit"), ("dgx-h10", "Did you mean")])
def test_a_machine_that_does_not_fit_is_an_error(cluster, message):
    with pytest.raises(nm.InvalidArgument, match=message):
        levels(output(), cluster)


def test_one_slow_row_is_no_alarm():
    rows = [*all_reduce_rows()[:-1], *all_reduce_rows(busbw=5)[-1:]]
    assert levels(text_of(header(), rows, FOOTER)) == ["note"]


@pytest.mark.parametrize(
    ("options", "setting"), [({"sizes": SIZES[:4]}, "-e 8G"), ({"check": "N/A"}, "-c 1")]
)
def test_cannot_tell_names_the_setting_that_would(options, setting):
    finding = nm.read(output(**options)).explain().findings[0]
    assert finding.level == "cannot tell"
    assert setting in finding.advice


@pytest.mark.parametrize(
    ("usual", "wrong"), [("0", "12"), ("0", "1.04858e+06"), ("2e-07", "1e+00"), ("2e-07", "nan")]
)
def test_wrong_results_cite_their_row(usual, wrong):
    rows = all_reduce_rows(check=usual)
    assert nm.read(text_of(rows)).explain().alarms == []
    rows[2] = rows[2].removesuffix(usual) + wrong
    (alarm,) = nm.read(text_of(rows)).explain().alarms
    assert [line.number for line in alarm.lines] == [3]


def test_the_last_lines_can_report_a_failure():
    assert "alarm" in levels(output().replace("0 OK", "2 FAILED"))
    assert levels(text_of(header(), ["oak0: Test NCCL failure common.cu:9 'internal error'"])) == ["alarm"]
    assert levels(text_of(header())) == ["cannot tell"]


def test_the_report_cites_advises_and_links_and_text_stays_text():
    gpu = "<script>x</script>\x1b]0;title\x07"
    text = output(16, 2, gpu, 2).replace("    33554432 ", "<b onclick=x>\x07 33554432 ")
    run = nm.read(text)
    shown = run.explain()._repr_mimebundle_()
    for form in shown.values():
        assert "line 24: " in form
        assert r"\x07 33554432" in form
        assert "NCCL_DEBUG=INFO" in form
        assert "07_between_nodes.ipynb" in form
        assert "\x1b" not in form
    for html in (shown["text/html"], run._repr_mimebundle_()["text/html"]):
        assert "&lt;script&gt;" in html
        assert "<script" not in html
        assert "<b on" not in html


def test_the_links_name_the_chapters():
    assert list(NOTEBOOKS) == [source.stem for source in CHAPTERS]
