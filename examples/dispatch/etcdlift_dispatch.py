"""A profile and a transform for Dispatch, an imaginary job queue.

On v2, which stores only text, it keeps a job as /dispatch/jobs/ID.hex, in hexadecimal. On v3 it keeps the
bytes as /dispatch/jobs/ID. Its config has the line `etcd_api = 2` or `etcd_api = 3`.

Install this folder beside etcdlift, and write `profile: dispatch` in the cluster file.
"""

import re

from etcdlift.extend import BadFile, ConfigFile, Layout, PrefixPolicy, Profile, Transform

API = re.compile(r"^([ \t]*etcd_api[ \t]*=[ \t]*)[23]\b", re.MULTILINE)


def layout(config: ConfigFile | None) -> Layout:
    return Layout(
        prefixes=(
            PrefixPolicy(prefix="/dispatch", policy="copy"),
            PrefixPolicy(prefix="/dispatch/jobs", policy="transform", transform="dispatch"),
            PrefixPolicy(prefix="/dispatch/leader", policy="skip"),  # the servers elect one again
        )
    )


def to_v3(config: ConfigFile) -> str:
    if not API.search(config.text):
        raise BadFile(config.source, None, "there is no line `etcd_api = 2`")
    return API.sub(r"\g<1>3", config.text)


PROFILE = Profile(
    layout=layout,
    services=(("dispatch",),),
    config_paths=("/etc/dispatch.conf",),
    to_v3=to_v3,
)

# etcdlift checks for every key that each pair undoes the other, so a job without `.hex` is refused.
TRANSFORM = Transform(
    key_to_v3=lambda path: path.removesuffix(".hex"),
    key_to_v2=lambda key: f"{key}.hex",
    value_to_v3=lambda path, value: bytes.fromhex(value.decode()),
    value_to_v2=lambda path, value: value.hex().encode(),
)
