"""A small neural network that really trains, data-parallel, with DDP's buckets on a stream of their own."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ncclmini.analysis.training.buckets import fill_buckets
from ncclmini.communicator import Communicator
from ncclmini.engine.trace import Trace
from ncclmini.errors import InvalidArgument
from ncclmini.hardware.cluster import Cluster
from ncclmini.simulation import Simulation
from ncclmini.units import parse_size, quantity, whole_number

Array = NDArray[np.float64]


class Training(NamedTuple):
    """The loss before each step, every rank's final weights, and the trace of the last step."""

    losses: list[float]
    replicas: list[list[Array]]
    trace: Trace


def train_mlp(
    weights: Sequence[ArrayLike], x: ArrayLike, y: ArrayLike, cluster: Cluster, *, steps: int = 20,
    rate: float = 0.1, bucket: int | str = 0, layer_us: float = 20.0,
) -> Training:  # fmt: skip
    """Gradient descent on the mean squared error of tanh(tanh(x @ w0) @ w1 ...) @ w_last, from `y`.

    The examples, one to a row, are shared among the ranks. On the virtual clock a layer takes `layer_us`
    forwards and twice that backwards. The default `bucket` gives each layer's gradient its own AllReduce.
    """
    matrices, inputs, targets = _checked(weights, x, y)
    steps, rate = whole_number("steps", steps, minimum=1), quantity("rate", rate)
    limit, layer_us = parse_size(bucket), quantity("layer_us", layer_us)
    simulation = Simulation(cluster, connected=True)
    shares = zip(np.array_split(inputs, cluster.ranks), np.array_split(targets, cluster.ranks), strict=True)
    replicas = [Replica(matrices, own_x, own_y, targets.size) for own_x, own_y in shares]

    async def step(comm: Communicator) -> None:
        await replicas[comm.rank].step(comm, rate, limit, layer_us)

    losses = []
    for _ in range(steps):
        simulation.launch(step)
        losses.append(sum(replica.loss for replica in replicas))
    return Training(losses, [replica.weights for replica in replicas], simulation.trace)


class Replica:
    """One rank's copy of the model. It divides by the count of all ranks' targets, so the gradients just add up."""

    def __init__(self, weights: list[Array], x: Array, y: Array, all_targets: int) -> None:
        self.weights, self.loss = [matrix.copy() for matrix in weights], 0.0
        self.x, self.y, self.all_targets = x, y, all_targets

    async def step(self, comm: Communicator, rate: float, limit: int, layer_us: float) -> None:
        last_first = self.weights[::-1]
        edges = np.cumsum([0, *(matrix.size for matrix in last_first)])
        flat = np.zeros(edges[-1])  # a bucket is a stretch of this buffer
        gradients = np.split(flat, edges[1:-1])
        backward, network = self.backward(), comm.new_stream()

        def store_next(gradient: Array) -> None:
            gradient[:] = next(backward).ravel()

        comm.stream.compute(layer_us * len(last_first), self.forward, name="forward")
        for layers in fill_buckets([matrix.nbytes for matrix in last_first], limit):
            for layer in layers:
                comm.stream.compute(2 * layer_us, partial(store_next, gradients[layer]), name="backward")
            bucket = flat[edges[layers.start] : edges[layers.stop]]
            network.wait_for(comm.stream)  # not before the bucket is full
            comm.all_reduce(bucket, bucket, stream=network)
        await comm.synchronize()
        for matrix, gradient in zip(last_first, gradients, strict=True):
            matrix -= rate * gradient.reshape(matrix.shape)

    def forward(self) -> None:
        self.inputs = [self.x]
        for matrix in self.weights[:-1]:
            self.inputs.append(np.tanh(self.inputs[-1] @ matrix))
        self.error = self.inputs[-1] @ self.weights[-1] - self.y
        self.loss = float(np.sum(self.error**2)) / self.all_targets

    def backward(self) -> Iterator[Array]:
        """Each layer's gradient, from the last layer to the first."""
        slope = 2 * self.error / self.all_targets
        for matrix, given in zip(self.weights[::-1], self.inputs[::-1], strict=True):
            yield given.T @ slope
            slope = slope @ matrix.T * (1 - given**2)


def _checked(weights: Sequence[ArrayLike], x: ArrayLike, y: ArrayLike) -> tuple[list[Array], Array, Array]:
    try:
        inputs, targets, *matrices = (np.array(one, np.float64) for one in (x, y, *weights))
    except (TypeError, ValueError):
        raise InvalidArgument(
            "x and y must be arrays of numbers, and weights a list of such arrays."
        ) from None
    if not matrices or any(one.ndim != 2 or not one.size for one in (inputs, targets, *matrices)):
        raise InvalidArgument("x, y and one or more weights must each have rows and columns. Reshape them.")
    widths = [inputs.shape[1], *(matrix.shape[1] for matrix in matrices)]
    for number, matrix in enumerate(matrices):
        if len(matrix) != widths[number]:
            raise InvalidArgument(
                f"weights[{number}] has {len(matrix)} rows, but needs one for each of its {widths[number]} inputs."
            )
    if targets.shape != (len(inputs), widths[-1]):
        raise InvalidArgument(
            f"y must have the output's shape, {(len(inputs), widths[-1])}, not {targets.shape}."
        )
    return matrices, inputs, targets
