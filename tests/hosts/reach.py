"""What shows that a login has reached a lab host."""

import os


def reached(host):
    return os.path.basename(host.run('dirname "$HOME"', "look").text)


def logins(lab, name):
    return lab.host(name).log("sshd").count("Accepted publickey")
