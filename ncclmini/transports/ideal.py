"""The transport of the textbook network: straight from the sender's port to the receiver's."""

from dataclasses import replace

from ncclmini.hardware.cluster import IdealNetwork
from ncclmini.transports.route import Route, Stage


def ideal_route(network: IdealNetwork, sender: int, receiver: int) -> Route:
    port = network.port
    ports = replace(port, name=f"GPU {sender} out"), replace(port, name=f"GPU {receiver} in", latency_us=0.0)
    flight_us = port.latency_us if network.overheads else 0.0
    # A fence waits to hear that the data has landed, and only then can the tail set out: a round trip.
    return Route((Stage("wire", ports),), 2 * flight_us, flight_us, network.overheads)
