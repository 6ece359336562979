"""The tables that nccl-tests and rccl-tests print, and the rate of a node's link that they show.

#  Rank  0 Group  0 Pid  36291 on gpu1 device  0 [0x07] NVIDIA A100
#       size     count   type  redop  root   time  algbw  busbw #wrong   time  algbw  busbw #wrong
  1073741824 268435456  float    sum    -1  52000  20.65  36.14      0  52100  20.61  36.07      0
"""

import re
from collections import Counter
from dataclasses import dataclass, field
from statistics import median
from typing import Any, NamedTuple

from telemetry.importers import cells
from telemetry.importers.context import Context
from telemetry.importers.reader import Reader
from telemetry.text.units import counted, size

LINK_TEST_KEY = "nccl_tests"  # Of the result, among a stored file's settings.
RANK = re.compile(r"#\s+Rank\s+(\d+)\s+(?:Group\s+(\d+)\s+)?Pid\s+\d+\s+on\s+(\S{1,200})\s+device")
HEADING = re.compile(r"#\s+size\s+count\s+type\s.*algbw\s+busbw", re.I)
ROW = re.compile(r"(?<![\w.,])(\d+)\s+\d+\s+[a-z]\w+(?=\s|$)(?:\s+([a-z]+)\b)?(.*)", re.I)
PROGRAM = re.compile(r"\b([a-z_]+)_perf(?:_mpi)?\b")
MESSAGE = r":\d+:\d+ \[-?\d+\] .*?NCCL (?:INFO|WARN).*"
COLUMNS_PER_PLACE = 4  # Time, algbw, busbw and errors: out of place, then in place.
MAX_ROWS = 100_000
PRINTED_PRECISION = 0.011  # In GB/s.
TOLERANCE = 0.02
# A rate that still gains this much as messages double is set by latency, and not by the link.
MAX_GAIN_AT_PLATEAU, NOTED_GAIN = 0.15, 0.05
MIN_SECONDS_OF_LONE_SIZE = 0.01  # Latency is then under 1% of the time, on any usual network.
# Their bus bandwidth is what each node sends, as their data goes round a ring.
RING_COLLECTIVES = ("all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce")
ADVISED_TEST = "`all_reduce_perf -b 8M -e 8G -f 2` on two nodes or more"


class Row(NamedTuple):
    size_bytes: int
    seconds: float
    bus_factor: float | None  # Bus over algorithm bandwidth, where they have the digits for it.
    bus_bytes_per_second: float
    reduces: bool
    has_root: bool
    is_checked: tuple[bool, bool]  # Out of place, and in place.


@dataclass
class Table:
    """One test."""

    ranks: dict[int, tuple[int, str]] = field(default_factory=dict)  # Each one's group and host.
    program: str | None = None
    has_root_column: bool = False
    rows: list[Row] = field(default_factory=list)

    @property
    def hosts(self) -> Counter[str]:
        """The ranks of the first group on each of its nodes."""
        return Counter(host for group, host in self.ranks.values() if group == 0)

    @property
    def bus_factor(self) -> float | None:
        factors = [row.bus_factor for row in self.rows if row.bus_factor]
        return median(factors) if factors else None

    @property
    def collective(self) -> str | None:
        """The program's name or, as most versions do not print it, what the columns imply."""
        if self.program or (factor := self.bus_factor) is None:
            return self.program
        kinds = Counter((row.reduces, row.has_root, row.is_checked) for row in self.rows)
        reduces, has_root, is_checked = kinds.most_common(1)[0][0]
        is_one = abs(factor - 1) < TOLERANCE / 2
        if factor > 1 + TOLERANCE:
            return "all_reduce"
        if has_root:
            return ("reduce" if reduces else "broadcast") if is_one else None
        if is_checked == (True, False):  # These two have no in-place form.
            return "sendrecv" if is_one and reduces else "alltoall"
        if reduces:
            if self.hosts.total() == 2:
                return "all_reduce" if is_one else "reduce_scatter"
            return "reduce_scatter" if any(is_checked) or not is_one else None
        return "all_gather" if all(is_checked) else None


class NcclTests(Reader):
    name = "nccl-tests"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.own_lines = 0
        self._tables: list[Table] = []
        self._next = Table()  # Its ranks are listed before its heading.
        self._is_seen = self._is_in_table = False
        self._margin = 0  # The width of a launcher's prefix.
        self._unfinished = ""  # A row that one of NCCL's own lines has cut in two.

    def read(self, block: str) -> None:
        if not (self._is_seen or "busbw" in block or "Using devices" in block):
            return
        self._is_seen = True
        for line in block.split("\n"):
            try:
                self._line(line)
            except (ValueError, ArithmeticError):
                self.damaged += 1

    def _line(self, line: str) -> None:
        if "NCCL " in line:
            if self._is_in_table:
                self._row(self._without_message(line), is_cut=True)
        elif found := RANK.search(line):
            self._is_in_table = False
            self._next.ranks[int(found[1])] = int(found[2] or 0), found[3]
        elif found := HEADING.search(line):
            if not self._next.ranks and self._tables:
                self._next.ranks = self._tables[-1].ranks
            self._next.has_root_column = "root" in found[0]
            self._tables.append(self._next)
            self._next, self._is_in_table, self._margin = Table(), True, found.start()
        elif "_perf" in line and (found := PROGRAM.search(line)):
            is_end = "concluded" in line
            self._next.program = None if is_end else found[1]
        elif "Out of bounds" in line or "Avg bus bandwidth" in line:
            self._is_in_table = False
        elif self._is_in_table and "#" not in line:
            self._row(line, is_cut=False)
            self.own_lines += 1

    def _without_message(self, line: str) -> str:
        """Returns what stands before one of NCCL's lines, which may run on from a row's end."""
        hosts = {host for _, host in self._tables[-1].ranks.values()}
        if not (found := re.search(MESSAGE, line)):
            return ""
        before = line[: found.start()]
        host = max(filter(before.endswith, hosts), key=len, default=None)
        return before.removesuffix(host) if host else re.sub(r"[A-Za-z][\w.-]*$", "", before)

    def _row(self, line: str, is_cut: bool) -> None:
        if self._unfinished and not ROW.search(line):
            if is_cut and not re.search(r"\d\.\d+ ", line):
                return
            line = f"{self._unfinished} {line[self._margin :]}"
        elif self._unfinished:
            self.damaged += 1
        self._unfinished = ""
        if not (found := ROW.search(line)):
            if not is_cut and re.search(r"\d\s+\d", line[self._margin :]):
                raise ValueError(line)
            return
        table, words = self._tables[-1], found[3].split()
        root = words.pop(0) if table.has_root_column and words else "-1"
        if is_cut and len(words) < 2 * COLUMNS_PER_PLACE:
            self._unfinished = line
        elif len(table.rows) < MAX_ROWS:
            table.rows.append(_parse_row(int(found[1]), found[2], int(root), words))

    def result(self) -> dict[str, Any] | None:
        """Returns what the file's best test shows, with a note that says how. None without one."""
        for table in self._tables:
            if usual := table.bus_factor:
                rows = [r for r in table.rows if abs((r.bus_factor or usual) / usual - 1) < 0.03]
                self.damaged += len(table.rows) - len(rows)
                table.rows = rows
        nodes = self.context.facts.get("nodes")
        judged = [(_judge(table, nodes), table) for table in self._tables if table.rows]
        if not judged:
            return None
        best, _ = max(
            reversed(judged),
            key=lambda pair: (bool(pair[0]["rate"]), pair[1].collective == "all_reduce"),
        )
        others = f" It is one of {len(judged):,} tests in the file." * (len(judged) > 1)
        damaged = self.damaged + bool(self._unfinished)
        return {**best, "note": best["note"] + others, "damaged": damaged}


def _parse_row(size_bytes: int, operation: str | None, root: int, words: list[str]) -> Row:
    """Parses a row's out-of-place figures. Raises ValueError unless they agree with each other."""
    if len(words) < 2 * COLUMNS_PER_PLACE:
        raise ValueError(words)
    microseconds, algorithm, bus = (cells.number(word, True) for word in words[:3])
    expected = size_bytes / microseconds / 1e3
    if not (abs(algorithm - expected) <= TOLERANCE * expected + PRINTED_PRECISION and bus >= 0):
        raise ValueError(words)
    if bus > 2 * (algorithm + PRINTED_PRECISION) or bus < algorithm / 2 - PRINTED_PRECISION:
        raise ValueError(words)
    return Row(
        size_bytes,
        microseconds / 1e6,
        bus / algorithm if algorithm > PRINTED_PRECISION / TOLERANCE else None,
        bus * 1e9,
        operation not in (None, "none"),
        root >= 0,
        (words[3] != "N/A", words[7] != "N/A"),
    )


def _judge(table: Table, logged_nodes: int | None) -> dict[str, Any]:
    """Returns the rate of a node's link, or None for it and the reason."""
    largest = max(row.size_bytes for row in table.rows)
    top = [row for row in table.rows if row.size_bytes == largest]
    bus = median(row.bus_bytes_per_second for row in top)
    hosts = table.hosts
    nodes, collective = len(hosts) or logged_nodes, table.collective
    where = f" on {counted(nodes, 'node')}" if nodes else ""
    where += f" with {counted(hosts.total(), 'GPU')}" if hosts else ""
    note = (
        f"{collective or 'A collective'}{where} reaches a bus bandwidth of {size(bus)}/s at "
        f"{size(largest)}."
    )
    gain = _gain_from_doubling(table.rows, largest, bus)
    is_quick = median(row.seconds for row in top) < MIN_SECONDS_OF_LONE_SIZE
    share, rate = _link_over_bus(table), None
    if nodes == 1:
        reason = "within one node, traffic goes over NVLink or PCIe"
    elif not nodes:
        reason = "its list of ranks is missing, so it may be of one node"
    elif share is None:
        reason = "this collective does not show what a node's link gives"
    elif not bus or (is_quick if gain is None else gain > MAX_GAIN_AT_PLATEAU):
        reason = "its messages are too small to fill the link"
    else:
        reason, rate = "", bus * share
        if share != 1:
            note += f" A node's link then carries {size(rate)}/s each way."
        if gain and gain > NOTED_GAIN:
            note += f" That was still rising, by {gain:.0%} as the size doubled."
        if hosts and len(table.ranks) == nodes:
            note += " With one GPU a node, it may use only one of several network cards."
    if reason:
        note += f" That is not taken as the link's rate: {reason}. Run {ADVISED_TEST}."
    job = {"collective": collective, "nodes": nodes, "gpus": hosts.total() or None}
    figures = {**job, "size_bytes": largest, "bus_bytes_per_second": bus}
    return {"rate": rate, "note": note, "figures": figures}


def _gain_from_doubling(rows: list[Row], largest: int, bus: float) -> float | None:
    """Returns by how much the rate grew over the last doubling, or None with no smaller size."""
    smaller = max((row.size_bytes for row in rows if 2 * row.size_bytes <= largest), default=0)
    before = [row.bus_bytes_per_second for row in rows if row.size_bytes == smaller]
    if not smaller or not median(before):
        return None
    doublings = (largest // smaller).bit_length() - 1
    return float((bus / median(before)) ** (1 / doublings) - 1)


def _link_over_bus(table: Table) -> float | None:
    """Returns a node's traffic as a multiple of the bus bandwidth, or None if that is unknown."""
    hosts = table.hosts
    first_host = next(iter(hosts), None)
    groups = len({group for group, host in table.ranks.values() if host == first_host}) or 1
    ranks, on_node = hosts.total(), max(hosts.values(), default=0)
    if table.collective in RING_COLLECTIVES or on_node == 1 == groups:
        return groups if table.collective else None
    if table.collective == "alltoall" and ranks > on_node:
        return groups * on_node * (ranks - on_node) / (ranks - 1)  # The part that leaves the node.
    return None
