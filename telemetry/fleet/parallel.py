"""Runs one job on many hosts at once. An error on one host becomes that host's result."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from typing import Generic, TypeVar

from telemetry.errors import TelemetryError
from telemetry.fleet.access import SshAccess
from telemetry.fleet.remote import Remote

HOSTS_AT_ONCE = 48  # Each holds up to four descriptors, and macOS allows 256.

T = TypeVar("T")


@dataclass(frozen=True)
class HostResult(Generic[T]):
    host: str
    value: T | None = None
    failure: str = ""


def run_on_hosts(
    hosts: Sequence[str],
    job: Callable[[Remote], T],
    access: SshAccess,
    at_once: int = HOSTS_AT_ONCE,
) -> Iterator[HostResult[T]]:
    """Connects to each host and runs the job there, yielding results as they finish."""

    def attempt(host: str) -> HostResult[T]:
        try:
            with access.connect(host) as remote:
                return HostResult(host, job(remote))
        except TelemetryError as error:
            return HostResult(host, failure=str(error))
        except (ConnectionError, TimeoutError) as error:
            return HostResult(host, failure=f"the session ended early: {error}")
        except Exception as error:
            return HostResult(host, failure=f"{type(error).__name__}: {error}")

    # Unlike an executor's, this pool's threads do not hold up the exit after Ctrl-C.
    with ThreadPool(min(at_once, len(hosts))) as pool:
        yield from pool.imap_unordered(attempt, hosts)
