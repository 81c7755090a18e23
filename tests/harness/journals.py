"""The loss of every copy of a one-member lab's journal."""


def lose_journals(lab):
    """Returns what the control machine's held."""
    local = lab.folder / "state/journal.json"
    content = local.read_bytes()
    for journal in [local, *lab.hosts[0].state_dir.glob("journal*")]:
        journal.unlink()
    return content
