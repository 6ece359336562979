"""Builds and parses the dashboard's links.

A link is only a query string, so it can hold any run id and works under any path prefix.
"""

from dataclasses import dataclass
from urllib.parse import parse_qsl, urlencode

RUNS = "?page=runs"
COMPARE = "?page=compare"
CLUSTER = "?page=cluster"
REPORT = "?page=report"


def query_of(search: str | None) -> dict[str, str]:
    return dict(parse_qsl((search or "").removeprefix("?")))


@dataclass(frozen=True)
class Address:
    """Identifies the run that a page shows."""

    run_id: str
    owner: str | None = None  # Only where users of one Prometheus share the id.
    attempt: int | None = None

    @classmethod
    def of(cls, search: str) -> "Address":
        query = query_of(search)
        attempt = query.get("attempt", "")[:9]
        number = int(attempt) if attempt.isdecimal() else None
        return cls(query.get("run", ""), query.get("owner"), number)

    @property
    def link(self) -> str:
        return _link({"run": self.run_id, "owner": self.owner, "attempt": self.attempt})

    @property
    def label(self) -> str:
        details = [self.owner, self.attempt and f"attempt {self.attempt}"]
        shown = ", ".join(str(each) for each in details if each)
        return f"{self.run_id} ({shown})" if shown else self.run_id


def comparison_link(a: Address | None, b: Address | None) -> str:
    query: dict[str, object] = {"page": "compare"}
    for side, run in (("a", a), ("b", b)):
        if run:
            query |= {side: run.run_id, f"{side}_owner": run.owner, f"{side}_attempt": run.attempt}
    return _link(query)


def compared_run(query: dict[str, str], side: str) -> Address | None:
    """Returns the run on side "a" or "b" of a comparison's link, if one has been chosen."""
    names = {"run": side, "owner": f"{side}_owner", "attempt": f"{side}_attempt"}
    own = _link({key: query.get(name) for key, name in names.items()})
    return Address.of(own) if side in query else None


def _link(query: dict[str, object]) -> str:
    return "?" + urlencode({key: value for key, value in query.items() if value is not None})
