"""Algorithms that NCCL does not have, written as you would write your own. Pass one to `nm.run` as `algo`."""
