"""Whatever carries the bytes, the answer is NumPy's."""

import re
from itertools import product

import numpy as np
import pytest

import ncclmini as nm
from tests.oracle import COLLECTIVES, PROTOCOLS, TINY_FIFOS, assert_outputs, expected, random_inputs
from tests.transports.setups import SETUPS, variables

IN_SWITCH = ["NVLS", "NVLSTree", "CollNetDirect", "CollNetChain"]
CELLS = list(product(COLLECTIVES, ["Ring", "Tree", "PAT", *IN_SWITCH], PROTOCOLS))
WITHOUT_SWITCHES = [
    *product(COLLECTIVES, ["Ring"], PROTOCOLS),
    *product(["all_reduce"], ["Tree"], PROTOCOLS),
    *product(["all_gather", "reduce_scatter"], ["PAT"], ["Simple"]),
]
SMALL = TINY_FIFOS | variables(PAT_ENABLE=1, NVLS_ENABLE=0)
COUNT = 4801  # more than one lap of the largest of the tiny FIFOs, with a ragged end

each_setup = pytest.mark.parametrize("setup", SETUPS.values(), ids=SETUPS)


def run(setup, collective, inputs, env=(), **options):
    options |= {"fabric": setup.fabric, "registered": setup.registered, "channels": 1}
    return nm.run(collective, inputs, setup.cluster, root=1, env=SMALL | setup.env | dict(env), **options)


def simulation(setup, env=(), **options):
    env = SMALL | setup.env | dict(env)
    return nm.Simulation(setup.cluster, env=env, fabric=setup.fabric, connected=True, **options)


@each_setup
def test_the_setup_uses_the_transport_that_it_is_named_after(setup):
    inputs = random_inputs("all_reduce", setup.cluster.ranks, COUNT)
    trace = run(setup, "all_reduce", inputs, algo="Ring", proto="Simple").trace
    assert any(re.fullmatch(setup.transport, name) for name in trace.transports.values())
    assert setup.stages <= {hop.stage.name for hop in trace.hops}


@each_setup
def test_every_supported_cell_equals_numpy(setup):
    for collective, algo, proto in WITHOUT_SWITCHES:
        count = COUNT if proto == "LL128" else COUNT // 4  # its FIFO is four times as large
        inputs = random_inputs(collective, setup.cluster.ranks, count)
        for in_place in (False, True) if setup.registered and proto == "Simple" else (False,):
            result = run(setup, collective, inputs, algo=algo, proto=proto, in_place=in_place)
            assert (result.plan.algorithm, result.plan.protocol) == (algo, proto)
            assert max(transfer.step for transfer in result.trace.transfers) >= 8, "no slot was used twice"
            assert_outputs(result.outputs, expected(collective, inputs, root=1))


@pytest.mark.parametrize("name", ["SHM", "Socket", "PXN"])
def test_every_other_cell_is_refused(name):
    setup = SETUPS[name]
    for collective, algo, proto in CELLS:
        if (collective, algo, proto) not in WITHOUT_SWITCHES:
            with pytest.raises(nm.InvalidUsage):
                run(
                    setup,
                    collective,
                    random_inputs(collective, setup.cluster.ranks, 8),
                    algo=algo,
                    proto=proto,
                )


@each_setup
@pytest.mark.parametrize("ll_threshold", [0, 1 << 20], ids=["Simple", "LL"])
def test_exchanges_equal_numpy(setup, ll_threshold):
    ranks = setup.cluster.ranks
    env = variables(P2P_LL_THRESHOLD=ll_threshold, ALLOC_P2P_NET_LL_BUFFERS=1)
    inputs = random_inputs("reduce_scatter", ranks, 1201)
    blocks = np.reshape(inputs, (ranks, ranks, -1))
    for collective, wanted in {
        "all_to_all": [blocks[:, rank].ravel() for rank in range(ranks)],
        "gather": [blocks.ravel() if rank == 1 else None for rank in range(ranks)],
        "scatter": list(blocks[1]),
    }.items():
        result = run(setup, collective, inputs, env, in_place=setup.registered and collective != "all_to_all")
        assert {each.protocol for each in result.trace.transfers} == {"LL" if ll_threshold else "Simple"}
        assert_outputs(result.outputs, wanted)


@each_setup
@pytest.mark.parametrize("turn", range(2))
def test_a_sequence_that_mixes_protocols_and_registration(setup, turn):
    """The connections outlive the calls, and each rank registers what it likes and comes when it likes."""
    ranks, rng = setup.cluster.ranks, np.random.default_rng(turn)
    protocols = np.roll(["Simple", "LL", "LL128", "Simple", "LL"], turn * 2)
    choice = ";".join(f"{c.replace('_', '')}:{p}" for c, p in zip(COLLECTIVES, protocols, strict=True))
    calls = []
    for seed, name in enumerate(rng.permutation([*COLLECTIVES, "shift"] * 2).tolist()):
        inputs = random_inputs(name, ranks, rng.choice([1, 130, 700, 2500]), seed=seed)
        wanted = [inputs[rank - 1] for rank in range(ranks)] if name == "shift" else expected(name, inputs)
        calls.append((name, inputs, wanted, rng.random(ranks) < 0.7, rng.choice([0, 0, 40], ranks)))

    async def program(comm):
        rank, outputs = comm.rank, []
        for name, inputs, wanted, registers, delays in calls:
            send, recv = inputs[rank], None if wanted[rank] is None else np.zeros_like(wanted[rank])
            for buffer in (send, recv):
                if registers[rank] and buffer is not None:
                    comm.register(buffer)
            await comm.sleep(float(delays[rank]))
            if name == "shift":
                with comm.group():
                    comm.send(send, (rank + 1) % ranks)
                    comm.recv(recv, (rank - 1) % ranks)
            else:
                getattr(comm, name)(send, recv)
            outputs.append(recv)
        await comm.synchronize()
        return outputs

    env = variables(PROTO=choice, P2P_LL_THRESHOLD=600, ALLOC_P2P_NET_LL_BUFFERS=1)
    sim = simulation(setup, env, channels=2, launch_us=0)
    for outputs, (_, _, wanted, *_) in zip(zip(*sim.launch(program), strict=True), calls, strict=True):
        assert_outputs(outputs, wanted)
    assert {transfer.protocol for transfer in sim.trace.transfers} == set(PROTOCOLS)
