"""Write one call as a GOAL schedule for LogGOPSim, on standard output.

example: ncclmini goal all_reduce 3MiB --cluster h100-tcp --nodes 6 --algo Ring --proto Simple
"""

import sys
from argparse import ArgumentParser, Namespace

from ncclmini.cli import plan
from ncclmini.cli.cluster_flags import cluster_from
from ncclmini.cli.loggops import print_times
from ncclmini.formats.goal import LogGOPS, evaluate, export

SUMMARY = "write one call as a GOAL schedule"


def add_arguments(parser: ArgumentParser) -> None:
    plan.add_arguments(parser)
    parser.add_argument(
        "--evaluate",
        action="store_true",
        help="print the schedule's times under LogGOPS, in place of its text",
    )


def run(arguments: Namespace) -> None:
    cluster = cluster_from(arguments)
    lines = export(cluster=cluster, **plan.call_from(arguments))
    if arguments.evaluate:
        parameters = LogGOPS.of(cluster)
        print_times(evaluate(lines, parameters).finish_ns, parameters)
    else:
        sys.stdout.writelines(lines)
