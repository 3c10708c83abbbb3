"""Making a new communicator: its ranks meet, and each says where it wants to be."""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from ncclmini.engine.site import caller
from ncclmini.engine.tasks import Meeting, Venue
from ncclmini.errors import InvalidUsage
from ncclmini.planning.planner import Planner
from ncclmini.runtime.clique import Clique, Member
from ncclmini.runtime.host import Host
from ncclmini.runtime.request import Request
from ncclmini.runtime.world import World

Result = TypeVar("Result")
Wish = tuple[int | None, int, int]  # a colour, a key to sort by, and the old rank to break ties


class UniqueId:
    """Names a communicator that does not exist yet. Make one outside your program, and let every rank use it."""


def found(
    host: Host,
    parent: Member,
    name: str,
    find_venue: Callable[[], Venue],
    wish: Wish,
    wrap: Callable[[Member | None], Result],
    timeout_us: float | None,
) -> Request[Result]:
    """Meet at a venue. Those who wish for the same colour get one communicator, ranked by their keys.

    The venue is looked for only when the call is issued, so that a refused call does not use up its turn.
    """
    site, meetings = caller(), list[Meeting]()

    def attend() -> Meeting:
        meeting = Meeting(host.world.engine, parent.gpu, [host.last], name, "host", site)
        meeting.venue, meeting.offer = find_venue(), wish
        parent.own(meeting)
        meetings.append(meeting)
        return meeting

    def result() -> Result:
        if not meetings or meetings[0].cancelled:
            raise InvalidUsage(
                f"{name} was called off, by an abort or by an error in its group. Call it again."
            )
        venue = meetings[0].venue
        venue.outcome = venue.outcome or _members(host.world, venue)
        return wrap(venue.outcome[parent.gpu])

    request = Request(host, name, [], result, timeout_us)
    host.meet(request, attend)
    return request


def new_members(world: World, gpus: Sequence[int]) -> list[Member]:
    clique = Clique(world, Planner(world.planner.cluster, world.planner.settings, gpus))
    return [Member(clique, rank) for rank in range(len(gpus))]


def _members(world: World, venue: Venue) -> dict[int, Member | None]:
    colours: dict[Hashable, list[tuple[int, int, int]]] = {}
    for gpu, meeting in sorted(venue.present.items()):
        colour, key, old_rank = meeting.offer
        colours.setdefault(colour, []).append((key, old_rank, gpu))
    members: dict[int, Member | None] = dict.fromkeys(venue.present)
    for colour, wishes in colours.items():
        if colour is not None:
            gpus = [gpu for _, _, gpu in sorted(wishes)]
            members |= zip(gpus, new_members(world, gpus), strict=True)
    return members
