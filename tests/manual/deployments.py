"""Writes the list in deployments/prefect.yaml from the operations: python -m tests.manual.deployments"""

from pathlib import Path

from etcdlift.operations.catalog import FLEET_COMMANDS, OPERATIONS

FILE = Path(__file__).parents[2] / "deployments/prefect.yaml"
_MARK = "\ndeployments:\n"

if __name__ == "__main__":
    names = sorted(name.replace("-", "_") for name in (*OPERATIONS, *FLEET_COMMANDS))
    entries = "".join(f"  - <<: *fleet\n    entrypoint: etcdlift.flows.{name}.{name}\n" for name in names)
    FILE.write_text(FILE.read_text().partition(_MARK)[0] + _MARK + entries)
