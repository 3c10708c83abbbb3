"""Wrong answers to the exercises of chapter 01."""

import heapq
from itertools import pairwise
from math import inf


def neighbours(links, device):
    return [(b if a == device else a, rate) for (a, b), rate in links.items() if device in (a, b)]


def rates(links, path):
    return [links.get((a, b)) or links[b, a] for a, b in pairwise(path)]


def best_first(priority):
    """Dijkstra's search, which keeps only the best way to each device."""

    def search(links, start, goal):
        queue, seen = [(0, inf, [start])], set()
        while queue:
            _, width, path = heapq.heappop(queue)
            if path[-1] == goal:
                return path
            if path[-1] not in seen:
                seen.add(path[-1])
                for device, rate in neighbours(links, path[-1]):
                    narrowed = min(width, rate)
                    heapq.heappush(queue, (priority(narrowed, len(path)), narrowed, [*path, device]))
        return None

    return search


def try_every_path(links, start, goal):
    def extend(path):
        if path[-1] == goal:
            yield path
            return
        for device, _ in neighbours(links, path[-1]):
            if device not in path:
                yield from extend([*path, device])

    return max(extend([start]), key=lambda path: (min(rates(links, path)), -len(path)), default=None)


MISTAKES = {
    "locate_thread": [
        (lambda thread, size: (thread // size, thread // 32, thread % 32), "afresh"),
        (lambda thread, size: (thread // size, thread % size // 32, thread % 32), "starts a new warp"),
    ],
    "one_way_rate": [
        (lambda n, unit, both: n * {"GB/s": 1, "Gb/s": 1 / 8, "GiB/s": 1.074}[unit], "only one"),
        (lambda n, unit, both: n / (8 if unit == "Gb/s" else 1) / (1 + both), "2**30"),
        (lambda n, unit, both: n / {"GB/s": 1, "Gb/s": 8, "GiB/s": 1.074}[unit] / (1 + both), "should grow"),
    ],
    "a100_data_sheet": [
        ({"raw": 600, "planned": 240, "milliseconds": 35.8}, "both directions"),
        ({"raw": 300, "planned": 120, "milliseconds": 71.6}, "already one way"),
        ({"raw": 300, "planned": 240, "milliseconds": 33.3}, "not 8 GB"),
    ],
    "path_bandwidth": [
        (lambda links, path: sum(rates(links, path)), "end to end"),
        (lambda links, path: min(links.values()), "on the path"),
        (lambda links, path: min(links[hop] for hop in pairwise(path)), "KeyError"),
    ],
    "widest_path": [
        (best_first(lambda width, hops: hops), "carries 12 GB/s, but another carries 24"),
        (best_first(lambda width, hops: (-width, hops)), "3 links where 2 will do"),
        (lambda links, start, goal: [start, goal], "No link joins"),
        (lambda links, start, goal: [goal, start], "should begin with"),
        (lambda links, start, goal: 12, "list of names"),
        (try_every_path, "too many paths"),
    ],
}
