"""Our own search for routes through a node."""

from ncclmini.errors import InvalidUsage
from ncclmini.planning.access import Access
from ncclmini.planning.graphs import Graph


def search_graphs(access: Access, gpus: range, networked: bool, cross_nic: int) -> dict[str, Graph]:
    raise InvalidUsage("Only whole presets with their usual paths have routes so far.")
