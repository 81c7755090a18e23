"""Hops of members that run from an image: the releases on offer, and getting and checking the images."""

import re
from collections.abc import Sequence
from shlex import quote

from etcdlift.base import Refused, Release, each
from etcdlift.cluster import Cluster, Findings, Member
from etcdlift.etcd import gates
from etcdlift.etcd.launch.programs import copy_out, lacking_in
from etcdlift.hosts.runtime.engines import Engine
from etcdlift.hosts.runtime.wrappers import Manifest
from etcdlift.operations.versions import sources
from etcdlift.operations.versions.planner import Hop, Target
from etcdlift.spec.binaries import BinarySource

_V2_PROBE = re.compile(r"etcdctl\b.*(cluster-health|--(ca|cert|key)-file)")
_NEEDS_IMAGE = "give `binaries.image`, such as quay.io/coreos/etcd:v{version}"
LIST_PATCHES = "list the patches that the registry has under `binaries.releases`, or load the image by hand"


def image_for(source: BinarySource, release: Release) -> str | None:
    return source.image.replace("{version}", str(release)) if source.image else None


def on_offer(cluster: Cluster, target: Target | None, hosts: Sequence[Member] | None = None) -> set[Release]:
    """Returns the releases of the cluster file's source, whichever kind that is.

    Of an image these are the ones that `hosts` have, by default all members, and else the newest known.
    """
    source = cluster.spec.binaries
    if not source.image:
        return sources.available(source)
    if source.releases:
        return {Release.parse(text) for text in source.releases}
    before, _, after = map(re.escape, source.image.partition("{version}"))
    pattern = re.compile(rf"(?:^|/){before}(\d+\.\d+\.\d+){after}$")
    asked = cluster.members if hosts is None else hosts
    names = (name for own in each(lambda member: engine_of(member).images(), asked) for name in own)
    found = {Release.parse(match[1]) for match in map(pattern.search, names) if match}
    for known in gates.LATEST_KNOWN.values():
        needed = gates.needed_to_leave(known.series, auth_with_leases=False)
        floor = needed[0] if needed and target and target.series > known.series else Release(*known.series)
        if not any(r.series == known.series and r >= floor and not gates.corruption(r) for r in found):
            found.add(known)
    return found | ({target.exact} if target and target.exact else set())


def engine_of(member: Member) -> Engine:
    if engine := member.launch.startup.engine:
        return engine
    raise Refused(
        "`binaries.image` is for docker, podman and static pods, and this etcd runs from files of the host",
        host=member.name,
        advice="give `binaries.folder`, `url` or `install` instead",
    )


def require_fitting_source(source: BinarySource, member: Member) -> None:
    """Raises Refused unless this kind of source can upgrade this member."""
    launch = member.launch
    if source.image:
        engine_of(member)
    elif isinstance(launch.startup.definition, Manifest):
        raise Refused("etcd runs as a static pod", host=member.name, advice=_NEEDS_IMAGE)
    elif not source.install and (launch.image or launch.binary.startswith("/proc/")):
        raise Refused("etcd runs in a container", host=member.name, advice=_NEEDS_IMAGE)


def check_tag(member: Member, running: Release, findings: Findings) -> None:
    """Reports a member whose next start would use another image than it runs."""
    launch = member.launch
    instance = launch.startup.running
    engine = launch.startup.engine
    image = launch.image
    if not (instance and engine and image) or instance.image_id == launch.image_id:
        return
    retag = engine.tag_command(instance.image_id, image)
    advice = f"run `{retag}` there, or put the running image's name back"
    if not launch.image_id:
        what = f"the host no longer has {image}, so a restart must pull it"
        findings.fail("missing-image", what, member.name, advice=advice, waivable=True)
    elif launch.installed == running:
        what = f"{image} is no longer the image that runs, though it has the same release"
        findings.warn("image", what, member.name, advice)
    else:
        what = (
            f"{image} is now etcd {launch.installed}, but {running} still runs: any restart would change it"
        )
        findings.fail("image", what, member.name, advice=advice)


def check_registry(cluster: Cluster, hops: Sequence[Hop], findings: Findings) -> None:
    """Fails for each image on the way that a host would have to pull, and that its registry does not have."""

    def check(hop: Hop) -> None:
        image = image_for(cluster.spec.binaries, hop.release)
        assert image
        engines = (member.launch.startup.engine for member in cluster.members if member.name in hop.hosts)
        engine = next((one for one in engines if one and not one.image_id(image)), None)
        if engine and engine.registry_lacks(image):
            what = f"{image} is neither on the host nor in its registry"
            findings.fail("registry", what, engine.host.name, advice=LIST_PATCHES, waivable=True)

    if cluster.spec.binaries.image and hops:
        findings.attempt_each("registry", check, hops)


def check_probes(member: Member, hops: Sequence[Hop], findings: Findings) -> None:
    """Fails if the kubelet's probe would fail on a later release, and so end the member again and again."""
    manifest = member.launch.startup.definition
    if not isinstance(manifest, Manifest) or not any(hop.arrives_at((3, 4)) for hop in hops):
        return
    probes = [" ".join(words) for words in manifest.pod.probes]
    if any(_V2_PROBE.search(probe) and "ETCDCTL_API=2" not in probe for probe in probes):
        findings.fail(
            "probes",
            f"a probe in {manifest.path} uses etcdctl's v2 commands, which it no longer takes from 3.4 on",
            member.name,
            advice="give the pod a tcpSocket or httpGet probe instead, on one host at a time",
            waivable=True,
        )


def get_image(source: BinarySource, release: Release, member: Member) -> None:
    """Pulls the image if the host lacks it. Raises Refused unless it is that release and suits the member."""
    image = image_for(source, release)
    startup = member.launch.startup
    assert image
    unpack(member, engine_of(member), image, release, LIST_PATCHES)
    if isinstance(manifest := startup.definition, Manifest):
        pod = manifest.pod
        first = [words[0] for words in (pod.words, *pod.probes) if words and not words[0].startswith("-")]
        if lacking := lacking_in(member.spec, engine_of(member), image, list(dict.fromkeys(first))):
            raise Refused(
                f"{image} has no {lacking[0]}, which {manifest.path} runs as its command or a probe",
                host=member.name,
                advice="use an image that has it, or change the manifest, on one host at a time",
            )


def unpack(member: Member, engine: Engine, image: str, release: Release, advice: str) -> str:
    """Pulls the image, and returns the folder with its programs.

    Raises Refused unless its etcd is that release, runs on the host and has etcdctl.
    """
    command = member.launch.startup.command
    assert command
    folder = copy_out(member.spec, engine, image, engine.pull(image, advice), command.program)
    script = f"cd {quote(folder)} && ./etcd --version && ls"
    result = member.host.run(script, "run etcd", check=False, timeout=60)
    found = sources.reported_release(result.text)
    if found is None:
        raise Refused(
            f"the etcd of {image} does not run on the host: {(result.stderr or result.text)[-500:]}",
            host=member.name,
            advice="use an image with static programs, and a `state_dir` that is not mounted noexec",
        )
    if found != release:
        what = f"{image} is etcd {found}, not {release}"
        raise Refused(what, host=member.name, advice="tag the right image")
    if "etcdctl" not in result.text.split():
        what = f"{image} has no etcdctl, which backups and restores need"
        raise Refused(what, host=member.name, advice="use an image that has it")
    return folder
