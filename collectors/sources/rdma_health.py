"""Whether each RDMA port is up, and the errors that it has counted."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from collectors.metrics import PORT_ERRORS, PORT_UP, Sample
from collectors.sources.kernel import count

COUNTER_SECONDS = 30.0  # Each read may be a firmware command, and they seldom change.
ERROR_FILES = {"downed": "link_downed", "symbol": "symbol_error", "receive": "port_rcv_errors"}


class _Errors(NamedTuple):
    read_at: float
    state: str
    samples: list[Sample]


class PortHealth:
    """Reads a port's errors now and then, and at once when its state changes."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._errors: dict[str, _Errors] = {}

    def read(self, name: str, port: Path, state: str) -> Iterator[Sample]:
        if state:  # INIT and ARMED have a cable but no subnet manager, and carry nothing either.
            yield PORT_UP.sample(int("ACTIVE" in state), port=name)
        now, last = self._clock(), self._errors.get(name)
        if last is None or last.state != state or now - last.read_at >= COUNTER_SECONDS:
            counts = {kind: count(port / "counters" / file) for kind, file in ERROR_FILES.items()}
            samples = [
                PORT_ERRORS.sample(errors, port=name, kind=kind)
                for kind, errors in counts.items()
                if errors is not None
            ]
            last = self._errors[name] = _Errors(now, state, samples)
        yield from last.samples
