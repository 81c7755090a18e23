"""A lab with listed clients whose `switch` commands note their API in a file."""

from tests.harness.applications import add_client, as_application
from tests.harness.cluster_file import configure
from tests.harness.stores import V2

KEEP = ("--keep-writes", "--yes", "--json")
DISCARD = ("--discard-writes", "--yes", "--json")


def shop(make_lab, **options):
    lab = make_lab(members=1, tls=False, keys=0, **options)
    configure(lab)
    add_application(lab, "shop")
    return lab


def add_application(lab, name):
    list_client(lab, name, f"/{name}")
    V2(lab).put(f"/{name}/item", "old")


def list_client(lab, name, prefix):
    add_client(lab, name, "exec sleep 9999", None)
    switch = {f"to_{api}": f"echo {api} >> {lab.folder}/{name}.api" for api in ("v2", "v3")}
    as_application(lab, name, prefixes=[prefix], switch=switch)


def apis(lab, name="shop"):
    return (lab.folder / f"{name}.api").read_text().split()


def values(store):
    return {key: value for key, (value, _) in store.items()}
