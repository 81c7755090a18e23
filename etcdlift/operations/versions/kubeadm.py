"""What kubeadm will later do to a manifest that it wrote, and that a hop has edited."""

from collections.abc import Sequence

from etcdlift.cluster import Findings, Member
from etcdlift.etcd import gates
from etcdlift.hosts.runtime.wrappers import Manifest
from etcdlift.operations.versions.planner import Hop

_NO_EXPERIMENTAL_FLAGS = (3, 7)


def advice_after(last: Hop) -> str:
    advice = (
        "run `kubeadm upgrade` with --etcd-upgrade=false until kubeadm's own etcd is this release or later"
    )
    if last.keep_v2 and last.release >= gates.V2_OFF_BY_DEFAULT:
        advice += '; while v2 is served, keep `enable-v2: "true"` in its `etcd.local.extraArgs`'
    if last.release >= _NO_EXPERIMENTAL_FLAGS:
        advice += (
            f"; do not set its `etcd.local.imageTag` to {last.minor} before kubeadm 1.34, since it then "
            "writes --experimental flags, on which etcd does not start"
        )
    return advice


def warn_of_kubeadm(members: Sequence[Member], hops: Sequence[Hop], findings: Findings) -> None:
    definitions = (member.launch.startup.definition for member in members)
    own = [one for one in definitions if isinstance(one, Manifest) and one.pod.is_kubeadms]
    if own and hops:
        what = (
            f"kubeadm wrote {own[0].path}. `kubeadm upgrade` leaves it alone only while its tag is newer "
            "than the one that kubeadm wants, and otherwise writes it anew, without these edits"
        )
        findings.warn("kubeadm", what, advice=advice_after(hops[-1]))
