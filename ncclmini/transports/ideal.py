"""The transport of the textbook network: straight from the sender's port to the receiver's."""

from dataclasses import replace

from ncclmini.hardware.cluster import IdealNetwork
from ncclmini.transports.route import Stage
from ncclmini.transports.shared_fifo import FifoRoute


def ideal_route(network: IdealNetwork, sender: int, receiver: int) -> FifoRoute:
    port = network.port
    ports = replace(port, name=f"GPU {sender} out"), replace(port, name=f"GPU {receiver} in", latency_us=0.0)
    flight_us = port.latency_us if network.overheads else 0.0
    return FifoRoute(
        transport="ideal",
        stages=(Stage("wire", ports),),
        # A fence waits to hear that the data has landed, and only then can the tail set out: a round trip.
        fence_us=2 * flight_us,
        credit_us=flight_us,
        overheads=network.overheads,
        atomic_bytes=port.atomic_bytes,
    )
