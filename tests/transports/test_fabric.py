import pytest

import ncclmini as nm
from tests.transports.setups import lone_gpus, numbered


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[(name, bad) for name in ("nodes_per_leaf", "spines") for bad in (0, -1, 1.5, "4", None)],
        *[("oversubscription", bad) for bad in (0, -2, float("nan"), float("inf"), "2:1")],
        ("rails", "yes"),
        ("seed", 0.5),
    ],
)
def test_a_bad_argument_is_named(name, value):
    with pytest.raises(nm.InvalidArgument, match=name):
        nm.Fabric(**{name: value})


@pytest.mark.parametrize(
    ("cluster", "fabric", "message"),
    [(lone_gpus(), "fat tree", "nm.Fabric"), (nm.Cluster.ideal(2), nm.Fabric(), "no NICs")],
)
def test_a_fabric_that_cannot_be_used_is_refused(cluster, fabric, message):
    with pytest.raises(nm.NcclError, match=message):
        nm.run("broadcast", numbered(2, 64), cluster, fabric=fabric)
    with pytest.raises(nm.NcclError, match=message):
        nm.Simulation(cluster, fabric=fabric)


@pytest.mark.parametrize(("rails", "uplink", "changing_rail"), [(True, 25, 2), (False, 200, 0)])
def test_leaves_and_uplinks(rails, uplink, changing_rail):
    node = nm.Cluster.preset("dgx-h100").node  # eight NICs of 50 GB/s
    fabric = nm.Fabric(nodes_per_leaf=4, spines=4, oversubscription=2, rails=rails)
    assert fabric.links(node, (0, 0), (3, 0), "flow") == []
    assert len(fabric.links(node, (0, 0), (3, 1), "flow")) == changing_rail
    assert [link.bandwidth for link in fabric.links(node, (0, 0), (4, 0), "flow")] == [uplink] * 2


def test_oversubscription_divides_the_rate():
    fabric = nm.Fabric(nodes_per_leaf=1, spines=1, oversubscription=4)
    small, large = (
        nm.run("broadcast", numbered(2, size), lone_gpus(), proto="Simple", channels=1, fabric=fabric).time_us
        for size in (2 << 20, 4 << 20)
    )
    assert (2 << 20) / (large - small) / 1000 == pytest.approx(12.5 / 4, rel=0.01)
