"""How v2 is divided into prefixes, and the lines that settle one."""

import re

import pytest

from etcdlift.operations.migration.unowned import lines_to_paste
from etcdlift.operations.usage.prefixes import Prefixes, telling_names
from etcdlift.spec.formats.yaml_text import read_yaml
from etcdlift.spec.migration import PrefixPolicy

NODES = """/openshift.com/network/config /openshift.com/network/subnets /db/14/orders/config
/db/14/orders/leader /db/14/orders/optime/leader /secrets/core /secrets/sys /app/config"""


@pytest.mark.parametrize(
    ("path", "prefix", "application"),
    [
        ("/openshift.com/network/subnets/10.1.0.0-24", "/openshift.com/network", "flannel"),
        ("/db/14/orders/members/pg1", "/db/14/orders", "Patroni"),
        ("/db/14/billing/leader", "/db/14/billing", None),
        ("/secrets/core/.keyring", "/secrets", "Vault"),
        ("/app/config", "/app", None),
        ("/service/b/leader", "/service/b", None),
        ("/_coreos.com/fleet/job/a", "/_coreos.com/fleet", "fleet"),
        ("/team/ours/key", "/team/ours", None),
        ("/team/theirs/deep/key", "/team/theirs", None),
        ("/registry/pods/a/b", "/registry", "Kubernetes"),
        ("/registry/events/a/b", "/registry/events", "Kubernetes"),
        ("/key", "/key", None),
        ("/", "/", None),
    ],
)
def test_a_path_belongs_to_a_prefix_that_holds_no_other_application(path, prefix, application):
    given = ["/team/ours", "/registry", "/registry/events", "/app/*/lock", "/"]
    prefixes = Prefixes(telling_names(NODES.split()), given)
    assert (prefixes.of(path), prefixes.application(prefix)) == (prefix, application)


@pytest.mark.parametrize("prefix", ["/openshift.com/network", '/a, b: "c" #}', "/ключ", "/two\nlines\x7f"])
def test_each_line_to_paste_is_a_policy_for_that_prefix(prefix):
    lines = re.findall("`(- .*?)` if", lines_to_paste(prefix))
    entries = [PrefixPolicy(**read_yaml(line, "pasted")[0]) for line in lines]
    assert [(e.prefix, e.policy) for e in entries] == [(prefix, p) for p in ("leave", "copy", "skip")]
