"""Who the members are, and which of them the judge believes: all that are not excused."""

from tests.soak import judge_cluster
from tests.soak.judge_base import soon


class Members:
    def __init__(self, wire, lab):
        self.excused = {}
        self._wire = wire
        self._lab = lab
        self._last_known = []
        wire.shuns = lambda url: self._names().get(url) in self.excused

    def urls(self):
        """Returns the members' client URLs. While the loss of quorum is excused, they are the last known."""
        if not self.may_be_down():
            self._last_known = soon(self._wire.members, "no member has quorum")
        return self._last_known

    def trusted(self, urls):
        """A URL that is no host's is taken for an excused one's: it was edited, or has not started."""
        if not self.excused:
            return list(urls)
        return [url for url in urls if url in self._wire.urls and not self._wire.shuns(url)]

    def serving(self):
        """Returns the URLs of the trusted members that have quorum now."""
        return [url for url, view in self._views().items() if view.has_quorum]

    def may_be_down(self):
        """Returns whether so many members are excused that the others need not have quorum."""
        return bool(self.excused) and 2 * len(self.trusted(self._last_known)) <= len(self._last_known)

    def has_alarm(self):
        url = self.trusted(self._last_known)[0]
        return soon(lambda: judge_cluster.has_alarm(self._wire, url), "a member does not answer")

    def require_one_cluster(self, *, only_with_quorum):
        def look():
            seen = self._views()
            if only_with_quorum:
                seen = {url: view for url, view in seen.items() if view.has_quorum}
            judge_cluster.require_one_cluster(seen, self._names())

        soon(look, "the hosts disagree", timeout=5)

    def require_writable(self):
        """A lease goes through raft and needs space as a put does, and leaves no key."""

        def write(url):
            self._wire.call(url, "LeaseRevoke", ID=self._wire.call(url, "LeaseGrant", TTL=60).ID)

        for url in self.trusted(self.urls()):
            soon(lambda url=url: write(url), "a member takes no writes", timeout=20)

    def _views(self):
        return judge_cluster.views(self._wire, self.trusted(self._wire.urls))

    def _names(self):
        return {url: host.name for url, host in zip(self._wire.urls, self._lab.all_hosts, strict=True)}
