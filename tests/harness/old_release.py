"""Earlier releases, from git's history, and descriptions of what users build on in them or in today's code.

`python -m tests.harness.old_release RELEASE` writes that release's descriptions to tests/samples. This module
imports etcdlift only inside functions, so that it can be pointed at either.
"""

import io
import json
import os
import re
import runpy
import subprocess
import sys
import tarfile
import tempfile
from contextlib import redirect_stdout, suppress
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

RELEASES = ("4ab167e", "e3e3db5")
ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "tests/samples"
SECRET_BLOCKS = {
    "SshCredentials": {"private_key": "key", "passphrase": "one", "sudo_password": "two"},
    "EtcdCredentials": {"user": "admin", "password": "three"},
    "BackupStore": {"url": "s3://bucket/etcd", "options": {"secret": "four"}},
}
# In this order, on one lab. Each with the exit status that it must have.
_FIRST_TOUR = (
    ("preflight CLUSTER", 0),
    ("plan CLUSTER --to 3.3", 0),
    ("config CLUSTER", 3),
    ("upgrade CLUSTER", 2),
    ("upgrade CLUSTER --yes --strategy online", 0),
    ("verify CLUSTER", 0),
    ("status CLUSTER", 0),
    ("health CLUSTER", 0),
    ("reattach-ttls CLUSTER --yes", 0),
    ("backup CLUSTER", 0),
    ("backup CLUSTER --list", 0),
    ("upgrade CLUSTER --yes --to 3.3", 0),
    ("rollback CLUSTER --yes", 0),
    ("purge-v2 CLUSTER --yes", 0),
    ("restore CLUSTER latest --yes", 0),
    ("convert-config CONFIG --to 3.4", 0),
)
_SECOND_TOUR = (
    ("plan CLUSTER", 0),
    ("v2-usage CLUSTER --watch 1s", 3),
    ("rehearse CLUSTER", 0),
    ("upgrade CLUSTER --yes --strategy rebuild", 0),
    ("status CLUSTER", 0),
    ("restart CLUSTER --yes", 0),
    ("defrag CLUSTER --yes", 0),
    ("renew-certs CLUSTER --yes", 0),
    ("rollback CLUSTER --yes --keep-writes", 0),
    ("upgrade CLUSTER --yes --to 3.3 --purge-v2", 0),
    ("health CLUSTER", 0),
    ("backup CLUSTER", 0),
    ("restore CLUSTER latest --yes", 0),
)
TOURS = {"4ab167e": _FIRST_TOUR, "e3e3db5": _SECOND_TOUR}
TOUR_LAB = {"members": 1, "keys": 20, "heartbeat_ms": 50, "election_ms": 500, "tied_to_parent": True}


def unpack(release, folder):
    """Writes the release's files into `folder`. Raises LookupError if git cannot give them."""
    try:
        archive = subprocess.run(["git", "archive", release], cwd=ROOT, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise LookupError(f"release {release} is not in this clone's history: {error}") from None
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")


def killer_of(files, folder):
    """Returns the Killer of the release that is unpacked in `files`. It runs that release's commands."""
    (module,) = files.glob("tests/**/killer.py")
    with patch.dict(os.environ, PYTHONPATH=str(files)):
        return runpy.run_path(str(module))["Killer"](folder)


def sample(release, name):
    return json.loads((SAMPLES / f"release-{release}/{name}.json").read_text())


def command_line(*words):
    """Returns the exit status and the standard output of an etcdlift command."""
    from etcdlift.cli.main import main

    status = 0
    with redirect_stdout(io.StringIO()) as out, suppress(SystemExit):  # which is how --help ends
        status = main([str(word) for word in words])
    return status, out.getvalue()


def commands(*words):
    """Returns, by command, what its help says that it accepts and how many words it requires."""
    text = command_line(*words, "--help")[1]
    usage = " ".join(text.partition("\n\n")[0].split())
    accepts = {flag for line in re.findall(r"^  (-\S.*?)(?:  |$)", text, re.M) for flag in _flags(line)}
    for flag, value in re.findall(r"(--[\w-]+) ([A-Z]+|\{.*?\})", usage):
        accepts |= {f"{flag} {choice}" for choice in re.findall(r"[a-z]+", value) or ["VALUE"]}
    without_optional = re.sub(r"\[([^][]|\[.*?\])*\]", "", usage)
    required = re.sub(r"\((.*?)\)", _longest_choice, without_optional).split()[2 + len(words) :]
    found = {" ".join(words): {"accepts": sorted(accepts), "requires": len(required)}}
    if "COMMAND" in required:
        for name in re.findall(r"^    ([a-z][\w-]*)", text, re.M):
            found |= commands(*words, name)
    return found


def _longest_choice(choices):
    return max(choices[1].split("|"), key=lambda choice: len(choice.split()))


def _flags(line):
    return re.findall(r"(?<![\w-])--?[a-z][\w-]*", line)


def flow_parameters(name):
    """Returns a flow's name in Prefect, and the JSON schema of its parameters without their wording."""
    flow = getattr(import_module(f"etcdlift.flows.{name}"), name)
    parameters = {
        name: {key: value for key, value in schema.items() if key not in ("title", "description")}
        for name, schema in flow.parameters.properties.items()
    }
    return {"name": flow.name, "required": flow.parameters.required, "parameters": parameters}


def fields_of(block):
    """Returns a block's fields as plain data, secrets included."""
    fields = block.model_dump(mode="json", context={"include_secrets": True})
    return {name: fields[name] for name in type(block).model_fields}


def meaning_of(text, folder):
    """Returns every setting of a cluster file, with FOLDER for the folder that it was read from."""
    from etcdlift.blocks import EtcdCluster

    (folder / "cluster.yaml").write_text(text)
    fields = json.dumps(fields_of(EtcdCluster.from_file(folder / "cluster.yaml")))
    return json.loads(fields.replace(str(folder), "FOLDER").replace(str(Path.home()) + "/", "~/"))


def json_fields(release, lab):
    """Runs a release's tour. Returns, by command, the path and the type of each field that --json gave."""
    from tests.harness.cluster_file import configure

    lab.offer("3.3")
    files = {"CLUSTER": configure(lab), "CONFIG": lab.hosts[0].etcd_config}
    found = {}
    for command, expected in TOURS[release]:
        status, out = command_line(*(files.get(word, word) for word in command.split()), "--json")
        assert status == expected, f"{command}: exit status {status}\n{out}"
        found[command] = sorted(set(_typed_paths(json.loads(out))))
    found["lab.json"] = sorted(set(_typed_paths(json.loads((lab.folder / "lab.json").read_text()))))
    return found


def _typed_paths(value, path=""):
    if path:
        yield path
    if value is not None and path:
        yield f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _typed_paths(inner, f"{path}.{name}")
    elif isinstance(value, list):
        for inner in value:
            yield from _typed_paths(inner, f"{path}[]")


def _saved_blocks(cluster_file):
    from prefect.client.orchestration import get_client

    from etcdlift import blocks

    made = [getattr(blocks, kind)(**fields) for kind, fields in SECRET_BLOCKS.items()]
    saved = {}
    with get_client(sync_client=True) as client:
        for block in [*made, blocks.EtcdCluster.from_file(cluster_file)]:
            document = client.read_block_document(block.save("sample", overwrite=True))
            saved[type(block).__name__] = {
                "slug": document.block_type.slug,
                "data": document.data,
                "loaded": fields_of(type(block).load("sample")),
            }
    return saved


def _describe_release(release, folder):
    from etcdlift.cli.prefect_server import prefect_api
    from etcdlift.lab import Lab, LabOptions

    pages = "".join(page.read_text() for page in sorted(folder.glob("docs/*.md")))
    texts = re.findall(r"```yaml\n(name: .*?)```", pages, re.DOTALL)
    texts += [(folder / f"deployments/{name}.yaml").read_text() for name in ("openshift", "patroni")]
    with prefect_api(), Lab.up(folder / "lab", LabOptions(**TOUR_LAB)) as lab:
        from etcdlift.flows.catalog import all_flows

        return {
            "commands": commands(),
            "flows": {name: flow_parameters(name) for name in all_flows()},
            "cluster-files": {text: meaning_of(text, folder) for text in texts},
            "blocks": _saved_blocks(folder / "deployments/openshift.yaml"),
            "json-fields": json_fields(release, lab),
        }


def _write_samples(release):
    with tempfile.TemporaryDirectory() as folder:
        unpack(release, folder)
        sys.path.insert(0, folder)
        os.chdir(folder)
        os.environ.pop("PREFECT_API_URL", None)
        os.environ |= {"PYTHONPATH": folder, "PREFECT_HOME": f"{folder}/prefect"}
        assert import_module("etcdlift").__file__.startswith(folder)
        samples = SAMPLES / f"release-{release}"
        samples.mkdir(exist_ok=True)
        for name, entries in _describe_release(release, Path(folder)).items():
            lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
            (samples / f"{name}.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    _write_samples(sys.argv[1])
