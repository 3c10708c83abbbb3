"""Channels that come from outside, such as a log's, in place of those that the search would find."""

from collections.abc import Sequence
from dataclasses import replace

from ncclmini.errors import InvalidArgument
from ncclmini.planning.channels import Channel

Channels = int | Sequence[Channel] | None  # how many, or which

_MOST_CHILDREN = 3


def count_and_given(channels: Channels) -> tuple[int | None, tuple[Channel, ...]]:
    if not isinstance(channels, Sequence) or isinstance(channels, str):
        return channels, ()
    if not channels:
        raise InvalidArgument(
            "channels is empty. If it is a log's, the log's .notes say why it has no whole ring."
        )
    for channel in channels:
        if not isinstance(channel, Channel):
            raise InvalidArgument(
                f"channels must be a number or a list such as log.channels, but holds {channel!r}."
            )
    return len(channels), tuple(channels)


def check_fit(channel: Channel, ranks: int) -> None:
    if len(channel.ring) != ranks:
        raise InvalidArgument(
            f"The channels have {len(channel.ring)} ranks, but the cluster has {ranks}. "
            f"Use a cluster of their size, such as nm.Cluster.ideal({len(channel.ring)})."
        )
    if set(channel.ring) != set(range(ranks)) or channel.ring[0] != 0:
        raise InvalidArgument(
            f"A ring must start at rank 0 and visit every rank once, unlike {channel.ring}."
        )
    if channel.parent and not _is_tree(channel, ranks):
        raise InvalidArgument(
            f"A channel's parent and children must describe one tree of all {ranks} ranks, with at most "
            f"{_MOST_CHILDREN} children each. Leave both empty to use the cluster's own tree."
        )


def overlaid(own: Channel, given: Channel) -> Channel:
    """A given channel without a tree keeps the cluster's own."""
    tree = given if given.parent else own
    return replace(own, ring=given.ring, parent=tree.parent, children=tree.children)


def _is_tree(channel: Channel, ranks: int) -> bool:
    if not len(channel.parent) == len(channel.children) == ranks or channel.parent.count(-1) != 1:
        return False
    reached = [channel.parent.index(-1)]
    for rank in reached:
        below = channel.children[rank]
        if len(set(below)) != len(below) or len(below) > _MOST_CHILDREN:
            return False
        if any(child not in range(ranks) or channel.parent[child] != rank for child in below):
            return False
        reached += below
    return len(reached) == ranks
