"""The order of sends and receives. In each round every rank sends to one rank, and receives from one."""

from collections.abc import Sequence
from math import gcd

from ncclmini.units import power_of_two


class Rounds:
    """Neighbouring ranks form squads: a lone node is one, and several nodes are cut into squads of up to 8.

    In `squad_size` rounds in a row, each squad sends to one other. `seats` has each node's ranks.
    """

    def __init__(self, seats: Sequence[Sequence[int]]) -> None:
        self.squad_size = len(seats[0]) if len(seats) == 1 else gcd(8, *map(len, seats))
        ranks = [rank for node in seats for rank in sorted(node)]
        self._places = {rank: divmod(index, self.squad_size) for index, rank in enumerate(ranks)}
        self._squads = len(ranks) // self.squad_size
        # How far ahead a squad sends: 0, 1, 3, 6, 10 and so on. Modulo a power of two, that misses no distance.
        span = power_of_two(self._squads)
        distances = [i * (i + 1) // 2 % span for i in range(span)]
        possible = [distance for distance in distances if distance < self._squads]
        self._turns = {distance: turn for turn, distance in enumerate(possible)}

    def of(self, sender: int, receiver: int) -> int:
        (squad, member), (other_squad, other_member) = self._places[sender], self._places[receiver]
        turn = self._turns[(other_squad - squad) % self._squads]
        return turn * self.squad_size + (other_member - member) % self.squad_size
