from itertools import count

from hypothesis import given
from hypothesis import strategies as st

from ncclmini.engine.links import Leg, Queues
from ncclmini.hardware.link import Link
from ncclmini.transports.route import Stage

PS_PER_BYTE = {"a": 1, "b": 1, "c": 2, "d": 4}
ROUTES = ["a", "ab", "bc", "cd", "ad"]


@given(st.lists(st.tuples(st.integers(0, 6), st.sampled_from(ROUTES), st.integers(0, 5)), max_size=25))
def test_a_message_takes_the_first_ticks_that_are_free_on_all_its_links(messages):
    queues, busy, last, now = Queues(), set(), dict.fromkeys(ROUTES, 0), 0
    links = {name: Link(name, 1000 / ps) for name, ps in PS_PER_BYTE.items()}
    legs = {route: Leg(Stage("wire", tuple(links[name] for name in route)), queues) for route in ROUTES}
    for delay, route, size in messages:
        now += delay
        for start in count(max(now, last[route])):
            ticks = {(name, start + tick) for name in route for tick in range(size * PS_PER_BYTE[name])}
            if not ticks & busy:
                break
        busy |= ticks
        last[route] = start + size * max(PS_PER_BYTE[name] for name in route)
        assert legs[route].book(now, size, 0) == (start, last[route])
