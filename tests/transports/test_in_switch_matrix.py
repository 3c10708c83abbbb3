"""The cells in which a switch reduces, and the transports that those algorithms use beside it."""

from itertools import product

import pytest

import ncclmini as nm
from tests.oracle import COLLECTIVES, PROTOCOLS, TINY_FIFOS, assert_outputs, expected, random_inputs
from tests.transports.setups import LEAF_EACH, nvswitch_box, variables

ALGORITHMS = ["NVLS", "NVLSTree", "CollNetDirect", "CollNetChain"]
NVLS, DIRECT = (
    {(collective, algo) for collective in ("all_reduce", "all_gather", "reduce_scatter")}
    for algo in ("NVLS", "CollNetDirect")
)
TREE, CHAIN = {("all_reduce", "NVLSTree")}, {("all_reduce", "CollNetChain")}
SHARP = variables(COLLNET_ENABLE=1)


@pytest.mark.parametrize(
    ("cluster", "env", "fabric", "supported"),
    [
        pytest.param(nvswitch_box(1, 3, 90), {}, None, NVLS, id="NVSwitch"),
        pytest.param(nvswitch_box(3, 2, 90), variables(IB_QPS_PER_CONNECTION=2), LEAF_EACH, TREE, id="IB"),
        pytest.param(nvswitch_box(2, 2, 90), SHARP, None, NVLS | TREE | DIRECT | CHAIN, id="SHARP"),
        pytest.param(nm.Cluster.preset("dgx-a100", 2, 2), SHARP, None, DIRECT | CHAIN, id="SHARP and read"),
    ],
)
def test_a_cell_equals_numpy_or_is_refused(cluster, env, fabric, supported):
    for collective, algo, proto in product(COLLECTIVES, ALGORITHMS, PROTOCOLS):
        inputs = random_inputs(collective, cluster.ranks, 9001 if collective == "all_reduce" else 2401)
        options = {"algo": algo, "proto": proto, "channels": 2, "env": TINY_FIFOS | env, "fabric": fabric}
        if proto != "Simple" or (collective, algo) not in supported:
            with pytest.raises(nm.InvalidUsage):
                nm.run(collective, inputs, cluster, **options)
            continue
        for direct in (False, True):
            run = nm.run(collective, inputs, cluster, registered=direct, in_place=direct, **options)
            assert run.plan.algorithm == algo
            assert_outputs(run.outputs, expected(collective, inputs))
