import numpy as np

from ncclmini.analysis.training.buckets import fill_buckets


def bucketing(first=1, is_full=lambda filled, limit: filled >= limit, keep_last=True):
    def bucket_sizes(sizes, limit):
        closed, filled = [], 0
        for size in sizes:
            filled += size
            if is_full(filled, limit if closed else first or limit):
                closed, filled = [*closed, filled], 0
        return closed + [filled] * bool(filled and keep_last)

    return bucket_sizes


def goal(without="nothing", lane=" cpu 1", blocking=False, extra=()):
    def goal_step(peer, buckets):
        lines = ["update: calc 100"]
        for i, (ns, size) in enumerate(buckets):
            lines += [f"c{i}: calc {ns}", f"s{i}: send {size}b to {peer}{lane}"]
            lines += [f"r{i}: recv {size}b from {peer}{lane}", f"s{i} requires c{i}"]
            lines += [f"update requires r{i}", f"update requires c{i}"]
            lines += [f"c{i} requires c{i - 1}"] * (i > 0) + [f"c{i} requires r{i - 1}"] * (
                i > 0 and blocking
            )
        return [line for line in lines if not line.startswith(without)] + list(extra)

    return goal_step


def cutting(up_axis, down_axis, down_rank=lambda rank: rank):
    return lambda up, down, rank, k: (
        np.split(up, k, up_axis)[rank],
        np.split(down, k, down_axis)[down_rank(rank)],
    )


BILL = {"zero1_gb": 47.5, "fsdp_gb": 10, "fsdp_sent_gb": 56.25}

MISTAKES = {
    "bucket_sizes": [
        (bucketing(first=None), "first bucket's limit"),
        (bucketing(is_full=lambda filled, limit: filled > limit), "exactly full"),
        (bucketing(keep_last=False), "even if not full"),
        (lambda sizes, limit: fill_buckets(sizes, limit), "fill_buckets"),
    ],
    "last_call_ends": [
        (lambda ready, calls: ready[-1] + sum(calls), "Early calls"),
        (lambda ready, calls: ready[-1] + calls[-1], "the call before it"),
        (lambda ready, calls: max(ready[-1] + calls[-1], ready[0] + sum(calls)), "should be 44"),
    ],
    "sharding_bill": [
        (BILL | {"zero1_gb": 7.5}, "stays whole"),
        (BILL | {"fsdp_sent_gb": 37.5}, "gathered twice"),
    ],
    "goal_step": [
        (goal(without="s0 requires"), "before it has been computed"),
        (goal(without="update requires r"), "has arrived"),
        (goal(without="update requires c"), "own last gradients"),
        (goal(without="c1 requires"), "Line order"),
        (goal(extra=["r0 requires s0"]), "waits for this rank's own work"),
        (goal(extra=["r0 requires c0"]), "waits for this rank's own work"),
        (goal(lane=""), "cpu 1"),
        (goal(blocking=True), "waits for no reason"),
        (lambda peer, buckets: ["send 5 to 1"], "Line 3"),
    ],
    "split_mlp": [
        (cutting(0, 0), "ReLU of a sum"),
        (cutting(1, 1), "do not fit together"),
        (cutting(1, 0, lambda rank: 0), "exactly one rank"),
        (lambda up, down, rank, k: (up, down / k), "more than 1/2"),
    ],
    "choose_layout": [
        ({"tensor": 1, "pipeline": 1, "sharding": "fsdp"}, "largest part is the activations"),
        ({"tensor": 4, "pipeline": 2, "sharding": "zero1"}, "room for the activations"),
        ({"tensor": 2, "pipeline": 1, "sharding": "fsdp"}, "every micro-batch"),
        ({"tensor": 2, "pipeline": 8, "sharding": "zero2"}, "to the bubble"),
        ({"tensor": 8, "pipeline": 1, "sharding": "zero1"}, "it fits, but takes"),
        ({"tensor": 3, "pipeline": 1, "sharding": "ddp"}, "1, 2, 4 or 8"),
    ],
}
