"""Finds the channels that behave alike, so that one of them can stand for the rest.

Two channels are alike if, hop for hop, they cross links that are alike. Two links are alike if they are equally
fast and carry the same hops of channels that are alike. Starting from "all are alike" and splitting until both
statements hold is known as colour refinement.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from ncclmini.hardware.link import Link
from ncclmini.planning.plan import Part, Plan

Key = TypeVar("Key", bound=Hashable)
Hops = Sequence[tuple[Hashable, Link]]  # the links of a channel's hops through one machine, in order, by name


class Group(NamedTuple):
    """`channel` stands for `size` channels, and works on `part`."""

    channel: int
    size: float
    part: Part


class Symmetry(NamedTuple):
    """`links` gives a link's class, and a factor: a group's message counts as size × factor on that class."""

    groups: list[Group]
    links: Mapping[Hashable, tuple[Hashable, float]]

    def place(self, group: Group, name: Hashable) -> tuple[Hashable, float]:
        kind, factor = self.links.get(name, (name, 1.0))
        return kind, group.size * factor


class Classes(NamedTuple):
    channels: list[list[int]]
    links: list[dict[Hashable, list[int]]]  # for each link of a class, the channels that cross it
    by_the_message: set[Hashable]  # the links on which a small message costs as much as a large one


def each_alone(plan: Plan) -> Symmetry:
    return Symmetry([Group(part.channel, 1, part) for part in plan.parts], {})


def by_key(plan: Plan, key: Callable[[int], Hashable]) -> Symmetry:
    """Channels with the same key cross the very same links."""
    largest, shares = _shares(plan.parts)
    members: dict[Hashable, list[int]] = defaultdict(list)
    for channel in shares:
        members[key(channel)].append(channel)
    return Symmetry(
        [Group(same[0], sum(map(shares.__getitem__, same)), largest) for same in members.values()], {}
    )


def by_classes(plan: Plan, classes: Classes) -> Symmetry:
    """A group works on its largest part. Smaller and idle channels lighten the load on their links."""
    parts = {part.channel: part for part in plan.parts}
    groups, shares = [], {}
    for same in classes.channels:
        if own := [parts[channel] for channel in same if channel in parts]:
            largest, its_shares = _shares(own)
            groups.append(Group(same[0], len(same), largest))
            shares |= its_shares
    at_work = dict.fromkeys(shares, 1.0)
    links: dict[Hashable, tuple[Hashable, float]] = {}
    for number, members in enumerate(classes.links):
        loads = shares if classes.by_the_message.isdisjoint(members) else at_work
        fullest = max(sum(loads.get(user, 0) for user in users) / len(users) for users in members.values())
        links |= dict.fromkeys(members, (number, fullest / len(members)))
    return Symmetry(groups, links)


def refine(hops: Sequence[Hops], colours: Iterable[Hashable]) -> Classes:
    """`hops` and the starting `colours` are by channel."""
    users: dict[Hashable, list[tuple[int, int]]] = defaultdict(list)
    speeds = {}
    for channel, its_hops in enumerate(hops):
        for number, (name, link) in enumerate(its_hops):
            users[name].append((channel, number))
            speeds[name] = link.bandwidth, link.per_message_us
    colour = _numbered(dict(enumerate(colours)))
    while True:
        kind = _numbered(
            {
                name: (speeds[name], *sorted((colour[channel], number) for channel, number in its_users))
                for name, its_users in users.items()
            }
        )
        finer = _numbered(
            {
                channel: (colour[channel], *(kind[name] for name, _ in its_hops))
                for channel, its_hops in enumerate(hops)
            }
        )
        if finer == colour:
            break
        colour = finer
    links = [{name: [user for user, _ in users[name]] for name in names} for names in _members(kind)]
    return Classes(_members(colour), links, {name for name, (_, each) in speeds.items() if each})


def _shares(parts: Sequence[Part]) -> tuple[Part, dict[int, float]]:
    largest = max(parts, key=lambda part: part.count)
    return largest, {part.channel: part.count / largest.count for part in parts if part.count}


def _numbered(labels: Mapping[Key, Hashable]) -> dict[Key, int]:
    numbers: dict[Hashable, int] = {}
    return {key: numbers.setdefault(label, len(numbers)) for key, label in labels.items()}


def _members(numbers: Mapping[Key, int]) -> list[list[Key]]:
    classes: dict[int, list[Key]] = defaultdict(list)
    for key, number in numbers.items():
        classes[number].append(key)
    return list(classes.values())
