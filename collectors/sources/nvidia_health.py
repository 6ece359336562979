"""What NVML says of faults in NVIDIA's cards: Xid events, error counters and PCIe lanes."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import pynvml

from collectors import metrics
from collectors.metrics import Sample, is_possible
from collectors.probe.faults import suppress
from collectors.sources.nvidia import call_nvml, field_value
from collectors.sources.sampler import Sampler

COUNTER_SECONDS = 30.0  # Each field is a call into the driver, and they seldom change.
WAIT_MILLISECONDS = 1
MAX_EVENTS_PER_READ = 256
MAX_XID_CODES = 16  # Of one card. The newest are kept.
NVLINK_COUNT_FIELD, MAX_NVLINKS = 91, 36
# NVML's field ids. The ECC counts are those since the driver was loaded.
ERROR_FIELDS = {
    3: "ecc_corrected",
    4: "ecc_uncorrected",
    143: "remapped_rows",
    94: "pcie_replay",
    38: "nvlink_crc",
    59: "nvlink_recovery",
}
# From Hopper on, NVLink's totals above read 0 or nothing, and each link has fields of its own.
FIELDS_OF_EACH_NVLINK = {163: "nvlink_crc", 162: "nvlink_recovery", 215: "nvlink_recovery"}
REMAPPING_FIELDS = {144: "pending", 145: "failed"}

Field = tuple[int, int]  # Its id, and its scope, which for NVLink is the link.


class _Card:
    """One card's newest findings. Each is replaced whole, as another thread reads them."""

    def __init__(self, index: int, uuid: str) -> None:
        self.uuid = uuid
        self.xid_times: dict[int, float] = {}
        self.counters: list[Sample] = []
        self.counters_due_at = 0.0
        self._handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        self._fields: list[Field] | None = None
        # A set for each card, as a lost card may make every wait on its set fail.
        self._events = call_nvml(pynvml.nvmlEventSetCreate)
        if self._events is not None:
            try:
                kind = pynvml.nvmlEventTypeXidCriticalError
                pynvml.nvmlDeviceRegisterEvents(self._handle, kind, self._events)
            except pynvml.NVMLError:
                call_nvml(pynvml.nvmlEventSetFree, self._events)
                self._events = None

    def take_xids(self) -> None:
        """Takes the events that have come since the last call, until NVML says there is none."""
        for _ in range(MAX_EVENTS_PER_READ if self._events is not None else 0):
            try:
                code = pynvml.nvmlEventSetWait_v2(self._events, WAIT_MILLISECONDS).eventData
            except pynvml.NVMLError:
                return
            others = [each for each in self.xid_times.items() if each[0] != code]
            self.xid_times = dict([*others, (code, time.time())][-MAX_XID_CODES:])
            self.counters_due_at = 0.0  # The job may be about to end, and its recorder with it.

    def read_counters(self) -> None:
        values, errors = self._read_fields(), Counter[str]()
        totals = Counter[int]()
        for (identifier, _), value in values.items():
            totals[identifier] += value
        for identifier, kind in (ERROR_FIELDS | FIELDS_OF_EACH_NVLINK).items():
            if identifier in totals:
                errors[kind] = max(errors[kind], totals[identifier])
        samples = [metrics.GPU_ERRORS.sample(n, gpu=self.uuid, kind=k) for k, n in errors.items()]
        samples += [
            metrics.GPU_ROW_REMAPPING.sample(totals[identifier], gpu=self.uuid, state=state)
            for identifier, state in REMAPPING_FIELDS.items()
            if identifier in totals
        ]
        if lanes := call_nvml(pynvml.nvmlDeviceGetMaxPcieLinkWidth, self._handle):
            samples.append(metrics.GPU_PCIE_LANES_LIMIT.sample(lanes, gpu=self.uuid))
        self.counters = list(filter(is_possible, samples))

    def _read_fields(self) -> dict[Field, int]:
        """Returns the fields that have a value. One that the card lacks is not asked for again."""
        if self._fields is None:
            [count] = self._ask([(NVLINK_COUNT_FIELD, 0)]) or [None]
            links = range(min((count and field_value(count)) or 0, MAX_NVLINKS))
            self._fields = [(identifier, 0) for identifier in (*ERROR_FIELDS, *REMAPPING_FIELDS)]
            self._fields += [(each, link) for each in FIELDS_OF_EACH_NVLINK for link in links]
        answers = dict(zip(self._fields, self._ask(self._fields), strict=False))
        lacking = {f for f, a in answers.items() if a.nvmlReturn == pynvml.NVML_ERROR_NOT_SUPPORTED}
        self._fields = [field for field in self._fields if field not in lacking]
        values = {field: field_value(answer) for field, answer in answers.items()}
        return {field: value for field, value in values.items() if value is not None}

    def _ask(self, fields: list[Field]) -> Any:
        return (fields and call_nvml(pynvml.nvmlDeviceGetFieldValues, self._handle, fields)) or ()


class _Task:
    """Lets a sampler run a function that leaves its results elsewhere."""

    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action

    def read(self) -> tuple[Sample, ...]:
        self._action()
        return ()


class NvidiaHealth:
    """Reads on threads of its own, so that a slow query never makes a card look lost.

    What it has found is still served while a query is late, and after the card is lost.
    """

    def __init__(self, timeout_seconds: float, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._cards: dict[str, _Card] = {}
        self._answering: dict[str, str] = {}
        self._xids = Sampler({"xids": _Task(self._take_xids)}, timeout_seconds / 2)
        self._counters = Sampler({"counters": _Task(self._read_counters)}, timeout_seconds / 2)

    def read(self, answering: dict[str, str]) -> Iterator[Sample]:
        """`answering` has the UUIDs of the cards that have just answered, by their index."""
        self._answering = answering
        self._xids.read()
        if self._due_cards():
            self._counters.read()
        for card in self._cards.values():
            yield from card.counters
            for code, seen_at in card.xid_times.items():
                yield metrics.GPU_XID_TIME.sample(seen_at, gpu=card.uuid, xid=str(code))

    def _take_xids(self) -> None:
        for index, uuid in self._answering.items():
            if index not in self._cards or self._cards[index].uuid != uuid:
                with suppress(pynvml.NVMLError):
                    self._cards = self._cards | {index: _Card(int(index), uuid)}
        for card in self._cards.values():
            card.take_xids()

    def _due_cards(self) -> list[_Card]:
        cards = (card for index, card in self._cards.items() if index in self._answering)
        return [card for card in cards if card.counters_due_at <= self._clock()]

    def _read_counters(self) -> None:
        for card in self._due_cards():
            card.counters_due_at = self._clock() + COUNTER_SECONDS
            with suppress(pynvml.NVMLError):
                card.read_counters()
