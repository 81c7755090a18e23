"""The commands, flows, cluster files, blocks and JSON fields of each earlier release are still there."""

import os
from uuid import uuid4

import pytest

from tests.harness import old_release
from tests.harness.prefect_api import Api

pytestmark = pytest.mark.parametrize("version", old_release.RELEASES)
# The one default that has changed on purpose, as CHANGELOG.md says.
CHANGED_DEFAULT = {"e3e3db5": [".migration.keep_json was False, and is None"]}


def changes(old, new, path=""):
    """Returns where `new` lacks or alters something of `old`. It may add fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [c for key in old for c in changes(old[key], new.get(key, "(gone)"), f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [
            c for n, pair in enumerate(zip(old, new, strict=True)) for c in changes(*pair, f"{path}[{n}]")
        ]
    return [] if old == new else [f"{path} was {old!r}, and is {new!r}"]


def test_every_command_accepts_its_flags_and_requires_nothing_more(version):
    today = old_release.commands()
    for name, old in old_release.sample(version, "commands").items():
        assert set(old["accepts"]) <= set(today[name]["accepts"]), name
        assert today[name]["requires"] <= old["requires"], name


def test_every_flow_keeps_its_name_and_its_parameters_positions_and_defaults(version):
    for name, old in old_release.sample(version, "flows").items():
        assert changes(old, old_release.flow_parameters(name), name) == []


@pytest.mark.slow
def test_cluster_files_mean_what_they_meant(prefect_server, tmp_path, version):
    for text, old in old_release.sample(version, "cluster-files").items():
        expected = [] if "keep_json" in text else CHANGED_DEFAULT.get(version, [])
        assert changes(old, old_release.meaning_of(text, tmp_path)) == expected, text


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*old_release.SECRET_BLOCKS, "EtcdCluster"])
def test_a_saved_block_loads_whole(prefect_server, version, kind):
    from etcdlift import blocks

    old = old_release.sample(version, "blocks")[kind]
    block = getattr(blocks, kind)
    name = f"t-{uuid4().hex[:8]}"
    api = Api(prefect_server, os.environ.get("PREFECT_API_AUTH_STRING"))
    block.register_type_and_schema()
    of_type = api.get(f"/block_types/slug/{old['slug']}")["id"]
    schema, *_ = api.post("/block_schemas/filter", block_schemas={"block_type_id": {"any_": [of_type]}})
    api.post(
        "/block_documents/",
        name=name,
        data=old["data"],
        block_type_id=of_type,
        block_schema_id=schema["id"],
    )
    expected = CHANGED_DEFAULT.get(version, []) if kind == "EtcdCluster" else []
    assert changes(old.get("loaded", old["data"]), old_release.fields_of(block.load(name))) == expected


@pytest.mark.slow
def test_json_output_keeps_every_field_and_its_type(prefect_server, make_lab, version):
    today = old_release.json_fields(version, make_lab(**old_release.TOUR_LAB))
    old = old_release.sample(version, "json-fields")
    gone = {name: set(fields) - set(today[name]) for name, fields in old.items()}
    assert {name: fields for name, fields in gone.items() if fields} == {}
