"""What makes a lab host an OpenShift master and node."""

import json
import shlex
import sys
from pathlib import Path

from etcdlift.lab.host import ADDRESS, NODE_SERVICE, LabHost
from etcdlift.lab.provision import Site, install_programs, write, write_certificate

_VERSION = "v3.6.1"
_IDLE = "exec sleep 2147483647"


def is_containerized(host: LabHost, masters: list[LabHost]) -> bool:
    return host == masters[-1]


def install_openshift(site: Site, host: LabHost) -> dict[str, str]:
    """Returns the host's services. Only the first master service does any work."""
    folder = host.master_config.parent
    write(host.master_config, _master_config(site, host))
    if site.options.tls:
        write(folder / _ca_name(host), site.authority.pair.cert)
        write_certificate(folder / "master.etcd-client", site.authority, host.name)
    write(host.node_config, _node_config(host))
    sysconfig = f"OPTIONS=--loglevel=2\nCONFIG_FILE={host.node_config}\n"
    if is_containerized(host, site.members):
        sysconfig += f"IMAGE_VERSION={_VERSION}\n"
    else:
        program = f"#!/bin/sh\necho 'openshift {_VERSION}'\necho 'kubernetes v1.6.1+5115d708d7'\n"
        write(host.root / "bin/openshift", program, 0o755)
    write(host.sysconfig_dir / NODE_SERVICE, sysconfig)

    script = Path(__file__).with_name("standin_master.py")
    command = [sys.executable, "-P", str(script), str(host.master_config), str(host.write_log)]
    command += [host.name, str(site.options.writer_rate)]
    if host.role == "embedded":
        install_programs(site.binaries, host.root / "libexec")  # off the PATH: a real master has none
        command += ["libexec/etcd", *(f"--{flag}={value}" for flag, value in site.tuning.items())]
        if site.options.tls:
            write(folder / "ca.crt", site.authority.pair.cert)
            write(folder / "ca.key", site.authority.pair.key, 0o600)
            write_certificate(folder / "etcd.server", site.authority, host.name)
    services = dict.fromkeys([*host.master_services, NODE_SERVICE], _IDLE)
    return services | {host.master_services[0]: f"exec {shlex.join(command)}"}


def _ca_name(host: LabHost) -> str:
    return "ca-bundle.crt" if host.role == "embedded" else "master.etcd-ca.crt"


def _master_config(site: Site, host: LabHost) -> str:
    lease = ""
    if (lease_ttl := site.options.controller_lease_ttl) is not None:
        comment = "# Leader election is off on this cluster.\n" if lease_ttl <= 0 else ""
        lease = f"{comment}controllerLeaseTTL: {lease_ttl}\n"
    tls = f"  ca: {_ca_name(host)}\n  certFile: master.etcd-client.crt\n  keyFile: master.etcd-client.key\n"
    urls = "".join(f"    - {member.client_url}\n" for member in site.members)
    return f"""\
apiVersion: v1
kind: MasterConfig
{lease}etcdClientInfo:
{tls if site.options.tls else ""}  urls:
{urls}{_embedded_etcd(host) if host.role == "embedded" else ""}etcdStorageConfig:
  kubernetesStoragePrefix: kubernetes.io
  openShiftStoragePrefix: openshift.io
kubernetesMasterConfig:
  apiServerArguments:
  masterCount: {len(site.members)}
oauthConfig:
  tokenConfig:
    accessTokenMaxAgeSeconds: 86400
    authorizeTokenMaxAgeSeconds: 60
"""


def _embedded_etcd(host: LabHost) -> str:
    tls = "    certFile: etcd.server.crt\n    clientCA: ca-bundle.crt\n    keyFile: etcd.server.key\n"
    tls = tls if host.scheme == "https" else ""
    return f"""\
etcdConfig:
  address: {ADDRESS}:{host.client_port}
  peerAddress: {ADDRESS}:{host.peer_port}
  peerServingInfo:
    bindAddress: {ADDRESS}:{host.peer_port}
{tls}  servingInfo:
    bindAddress: {ADDRESS}:{host.client_port}
{tls}  storageDirectory: {json.dumps(str(host.data_dir), ensure_ascii=False)}
"""


def _node_config(host: LabHost) -> str:
    return f"""\
apiVersion: v1
kind: NodeConfig
kubeletArguments:
  node-labels:
  - region=primary  # set at install time
masterKubeConfig: system:node:{host.name}.kubeconfig
networkConfig:
   mtu: 1450
nodeName: {host.name}
podManifestConfig:
"""
