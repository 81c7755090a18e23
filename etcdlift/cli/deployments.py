"""The `deployments` command. In a checkout, the file that it prints is a link to deployments/prefect.yaml."""

from argparse import Namespace
from importlib.resources import files

from etcdlift.report.result import Result


def deployments(args: Namespace) -> Result:
    return Result(stdout=files("etcdlift").joinpath("prefect.yaml").read_text(encoding="utf-8"))
