"""Write one call as a GOAL schedule for LogGOPSim, on standard output.

example: ncclmini goal all_reduce 3MiB --cluster h100-tcp --nodes 6 --algo Ring --proto Simple
"""

import sys
from argparse import ArgumentParser, Namespace

from ncclmini.cli import names, plan
from ncclmini.cli.cluster_flags import cluster_from, settings_from
from ncclmini.cli.loggops import print_times
from ncclmini.cli.sweep import checked_size
from ncclmini.formats.goal import LogGOPS, evaluate, export
from ncclmini.units import parse_size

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
    lines = export(
        names.collective_of(arguments.collective),
        checked_size(parse_size(arguments.size)),
        cluster,
        dtype=names.TYPES[names.type_of(arguments.datatype)],
        op=names.OPERATORS[names.operator_of(arguments.op)],
        root=names.root_of(arguments.root),
        **settings_from(arguments),
    )
    if arguments.evaluate:
        parameters = LogGOPS.of(cluster)
        print_times(evaluate(lines, parameters).finish_ns, parameters)
    else:
        sys.stdout.writelines(lines)
