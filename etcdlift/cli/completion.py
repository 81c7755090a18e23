"""The `completion` command."""

from argparse import Namespace

import shtab

from etcdlift.cli.parser import build_parser
from etcdlift.report.result import Result


def completion(args: Namespace) -> Result:
    return Result(stdout=shtab.complete(build_parser(), args.shell))
