"""Remote hosts: SSH logins, commands, files, services and tunnels."""

from etcdlift.hosts.host import Host
