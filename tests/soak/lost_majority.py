"""The disaster that `recover` is for: etcd ends on every member but one."""

from tests.soak.wire import NoAnswer
from tests.soak.wrongs import Wrong, members


def lose_all_but(operator, survivor):
    """The survivor is part of the last quorum, so its log has every acknowledged write."""
    lost = [host for host in members(operator) if host != survivor]
    may_go = len(lost) // 2
    for number, host in enumerate(lost):
        if number == may_go:
            operator.judge.require_writable()
        host.stop()
        operator.judge.excused[host.name] = "its etcd has ended"

    def repair():
        """Starts them again, unless the survivor has gone on without them."""
        is_recovered = _is_alone(operator, survivor)
        for host in lost:
            del operator.judge.excused[host.name]
            if not is_recovered:
                host.start()
        return "" if is_recovered else "starts the lost members again"

    operator.promise.lapse()
    operator.unrepaired.append(Wrong(repair))
    operator.story.append(f"etcd ends on every host but {survivor.name}")


def _is_alone(operator, survivor):
    try:
        return len(operator.world.wire.call(survivor.client_url, "MemberList").members) == 1
    except NoAnswer:
        return False
