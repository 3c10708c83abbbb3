"""Times `nm.read` on a large NCCL_DEBUG log and on a tenth of it, and measures its peak memory.

    python benchmarks/reading.py [--megabytes 200] [--trials 1]

Each trial has a process of its own, since a process's peak memory never falls. It needs Linux or macOS.
"""

import argparse
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import count
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

import ncclmini as nm

RANKS = 16


def write_log(file: Path, megabytes: int) -> None:
    """A simulated job's start-up, then its calls and its program's own lines, no two of them alike."""
    run = nm.run("all_reduce", np.ones((RANKS, 64), np.float32), nm.Cluster.preset("dgx-a100", RANKS // 8))
    start = run.trace.debug_log(None, "INIT,GRAPH,TUNING").splitlines()
    headers = sorted({line.partition(" NCCL INFO")[0] for line in start if " NCCL INFO" in line})
    with file.open("w", encoding="utf-8") as stream:
        written = stream.write("\n".join(start) + "\n")
        for call in count():
            if written >= megabytes * 10**6:
                return
            lines = [
                f"[1,{rank}]<stdout>:{header} NCCL INFO AllReduce: opCount {call:x} sendbuff 0x7f{call:010x} "
                f"recvbuff 0x7e{call:010x} count {call + 1} datatype 7 op 0 root 0 comm 0x55{rank:04x} "
                f"[nranks={RANKS}] stream 0x56{rank:04x}\n"
                for rank, header in enumerate(headers)
            ]
            lines.append(f"{headers[0]} NCCL INFO AllReduce: {4 * call + 4} Bytes -> Algo RING proto LL\n")
            lines.append(f"step {call}: loss {1 / (call + 1):.6f}\n")
            written += stream.write("".join(lines))


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def trial(file: Path) -> tuple[float, float]:
    """Seconds of CPU time, which other programs disturb less than the clock's, and the peak in MB."""
    started = time.process_time()
    log = nm.read(file)
    assert log.ranks == RANKS
    return time.process_time() - started, peak_megabytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=200)
    parser.add_argument("--trials", type=int, default=1)
    arguments = parser.parse_args()
    print("| Log (MB) | CPU time (s) | MB/s | Peak memory of the process (MB) |\n|---|---|---|---|")
    with (
        TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        for megabytes in (max(1, arguments.megabytes // 10), arguments.megabytes):
            file = Path(folder, "job.log")
            pool.submit(
                write_log, file, megabytes
            ).result()  # a child inherits its parent's peak, so keep that low
            times, peaks = zip(*pool.map(trial, [file] * arguments.trials), strict=True)
            print(
                f"| {megabytes} | {median(times):.2f} | {megabytes / median(times):.0f} | {max(peaks):.1f} |"
            )


if __name__ == "__main__":
    main()
