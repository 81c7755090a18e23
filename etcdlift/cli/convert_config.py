"""The `convert-config` command: a local etcd config, converted for a release."""

import shlex
from argparse import Namespace

from etcdlift.base import Refused, Release
from etcdlift.cluster.profiles import load_profile
from etcdlift.etcd.config.convert import convert_env, convert_pod, convert_yaml
from etcdlift.etcd.config.rules import Target
from etcdlift.etcd.gates import NEWEST, V2_GONE, V2_OFF_BY_DEFAULT, name_of
from etcdlift.report.outcome import Lines
from etcdlift.report.result import Result
from etcdlift.spec.formats.pod import read_pod
from etcdlift.spec.formats.text_file import read_text, unix_lines
from etcdlift.spec.formats.yaml_text import looks_like_yaml


class Converted(Result):
    config: str
    changed: bool
    notes: list[str]


def convert(args: Namespace) -> Converted:
    """Converts a local config file for a release, and returns the new text without writing it."""
    release = Release.parse(args.to)
    if not (3, 0) <= release.series <= NEWEST:
        raise Refused(
            f"configs can be converted for etcd 3.0 to {name_of(NEWEST)}, not for {args.to}",
            advice="give --to a release in that range",
        )
    target = Target(release, load_profile(args.profile).etcd_defaults, args.keep_v2)
    source = str(args.file)
    old = read_text(args.file)
    if args.format == "yaml" or (not args.format and looks_like_yaml(old)):
        text = unix_lines(old).removesuffix("\n") + "\n"
        pod = read_pod(text, source)
        new, result = convert_pod(pod, target) if pod else convert_yaml(text, source, target)
    else:
        new, result = convert_env(old, source, args.format or "any", target)

    notes = result.notes
    for bundle, parts in result.bundles.items():
        notes.append(f"make that file first: awk 1 {shlex.join(parts)} > {shlex.quote(bundle)}")
    if V2_OFF_BY_DEFAULT <= release.series < V2_GONE and "enable-v2" not in result.settings:
        notes.append("the v2 API is off from etcd 3.4: give --keep-v2 if a client still uses it")
    return Converted(
        summary=f"{'Converted' if new != old else 'Already right'} for etcd {args.to}.",
        config=new,
        changed=new != old,
        notes=notes,
        parts=[Lines("Notes", notes)] if notes else [],
        stdout=new,
    )
