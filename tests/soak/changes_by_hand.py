"""Small things that an operator does by hand, and the loss of journals. None leaves etcd any worse."""

import shutil

from tests.soak.wrongs import answering_members


def _append(file, line):
    file.write_text(f"{file.read_text()}{line}\n")


def add_comment(operator, random):
    host = random.choice(answering_members(operator))
    file = host.master_config if host.master_config.exists() else host.etcd_config
    _append(file, "# looked at on Tuesday")
    return f"the operator adds a comment to {file.name} on {host.name}"


def add_setting(operator, random):
    host = random.choice(answering_members(operator))
    _append(host.etcd_config, "ETCD_MAX_WALS=7")
    return f"the operator sets max-wals on {host.name}, with no restart"


def restart_member(operator, random):
    host = random.choice(answering_members(operator))
    host.stop()
    operator.lab.start_member(host)
    operator.judge.require_writable()
    return f"the operator restarts etcd on {host.name}"


def save_with_crlf(operator, random):
    file = operator.lab.cluster_file
    file.write_text(file.read_text(encoding="utf-8-sig"), encoding="utf-8-sig", newline="\r\n")
    return "the operator saves the cluster file with CRLF and a BOM"


def local_journals(lab):
    return list(lab.folder.glob("state/journal*"))


def lose_local_journal(operator, random):
    for journal in local_journals(operator.lab):
        journal.unlink()
    return "the operator goes on from a machine that has no journal"


def lose_every_journal(operator, random):
    """The local one can be found again, should advice ask for it."""
    lab = operator.lab
    for journal in local_journals(lab):
        shutil.move(journal, lab.folder / f"lost-{journal.name}")
    for host in lab.all_hosts:
        for journal in host.state_dir.glob("journal*"):
            journal.unlink()
    return "every journal is lost"


def put_journal_back(lab):
    """Returns whether there was one."""
    lost = lab.folder / "lost-journal.json"
    if not lost.exists():
        return False
    shutil.move(lost, lab.folder / "state/journal.json")
    return True
