"""Remote hosts: SSH logins, commands, files, services and tunnels."""
