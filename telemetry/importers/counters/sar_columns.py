"""Turns the rows of sar's reports on CPUs, links, disks, memory and pressure into series."""

import re
from collections.abc import Callable, Mapping

from collectors import metrics
from collectors.metrics import RECEIVE, TRANSMIT, Series
from telemetry.importers import cells
from telemetry.importers.capture import series_of
from telemetry.importers.counters.devices import STACKED_DISK
from telemetry.importers.counters.rate_table import cpu_values

KIBIBYTE, SECTOR_BYTES = 1024, 512
POWERS = "BkMGTP"  # The units of `sar -h`.
MIN_UTILIZATION_FOR_SPEED = 5.0  # In percent, which has two decimals, or one with -h.
WAITING_MODES = {"%idle": "idle", "%iowait": "iowait", "%wio": "iowait", "%steal": "steal"}
KERNEL_MODES = ("%system", "%sys", "%irq", "%soft")
# Without -p, old versions name a disk by its numbers. These are loop, RAID and mapped devices.
STACKED_NUMBER = re.compile(r"dev(7|9|253)-\d+")

Row = Mapping[str, str]  # Cells by their column's name in lower case.
Values = dict[Series, float]


def _amount(cell: str, unit: int = 1) -> float:
    """Parses a cell that counts in `unit`, unless it names a unit of its own."""
    if cell[-1:].isalpha():
        cell, unit = cell[:-1], KIBIBYTE ** POWERS.index(cell[-1])
    return cells.number(cell.removesuffix("%"), has_decimal_comma=True) * unit


def _first(row: Row, units: Mapping[str, int]) -> float:
    name = next(filter(row.__contains__, units), None)
    if name is None:
        raise ValueError(row)
    return _amount(row[name], units[name])


def is_whole_node(row: Row) -> bool:
    cpu = row.get("cpu", "all")
    return cpu.lower() == "all" or cells.number(cpu) == -1  # As sadf has it.


def cpus(row: Row) -> Values:
    modes = dict.fromkeys(("busy", "iowait", "idle", "steal"), 0.0)
    for name, cell in row.items():
        if name.startswith("%") and name != "%entc":
            modes[WAITING_MODES.get(name, "busy")] += _amount(cell) / 100
    return cpu_values(modes)


def core(row: Row) -> tuple[float, float]:
    """Returns one core's shares of time in user code and in the kernel."""
    shares = {name: _amount(cell) / 100 for name, cell in row.items() if name.startswith("%")}
    kernel = sum(shares.get(name, 0.0) for name in KERNEL_MODES)
    busy = sum(share for name, share in shares.items() if name not in WAITING_MODES)
    return max(busy - kernel, 0.0), kernel


def _link(row: Row) -> Values:
    link, values = row["iface"][:100], {}
    for way, short in ((RECEIVE, "rx"), (TRANSMIT, "tx")):
        rate = _first(row, {f"{short}kb/s": KIBIBYTE, f"{short}byt/s": 1})
        values[series_of(metrics.LINK_BYTES, link=link, direction=way)] = rate
    # Utilization is the busier direction's rate over the rated speed, which it thus gives away.
    if MIN_UTILIZATION_FOR_SPEED <= (percent := _amount(row.get("%ifutil", "0"))) <= 100:
        gigabits = float(f"{max(values.values()) * 8e-7 / percent:.2g}")
        values[series_of(metrics.LINK_SPEED, link=link)] = gigabits * 1e9 / 8
    return values


def _disk(row: Row) -> Values:
    disk = row["dev"][:100]
    if STACKED_DISK.fullmatch(disk) or STACKED_NUMBER.fullmatch(disk):
        return {}
    read = _first(row, {"rkb/s": KIBIBYTE, "rd_sec/s": SECTOR_BYTES})
    written = _first(row, {"wkb/s": KIBIBYTE, "wr_sec/s": SECTOR_BYTES})
    return {
        series_of(metrics.DISK_BYTES, disk=disk, operation="read"): read,
        series_of(metrics.DISK_BYTES, disk=disk, operation="write"): written,
        series_of(metrics.DISK_BUSY_SECONDS, disk=disk): min(_amount(row["%util"]) / 100, 1.0),
    }


def _memory(row: Row) -> Values:
    sizes = {name: _amount(cell, KIBIBYTE) for name, cell in row.items() if name.startswith("kb")}
    free = sum(sizes.get(name, 0.0) for name in ("kbmemfree", "kbbuffers", "kbcached"))
    values = {series_of(metrics.MEMORY_AVAILABLE): sizes.get("kbavail", free)}
    if (percent := _amount(row["%memused"])) > 0:
        values[series_of(metrics.MEMORY_SIZE)] = sizes["kbmemused"] * 100 / percent
    return values


def _pressure(row: Row) -> Values:
    columns = {"cpu": "%scpu", "io": "%sio", "memory": "%smem"}
    return {
        series_of(metrics.PRESSURE_SECONDS, resource=resource): _amount(row[name]) / 100
        for resource, name in columns.items()
        if name in row
    }


CPU_REPORT = ("%idle",)
# By the columns that tell a report from all others.
REPORTS: dict[tuple[str, ...], Callable[[Row], Values]] = {
    ("iface", "rxpck/s"): _link,
    ("dev", "tps", "%util"): _disk,
    ("kbmemfree", "kbmemused", "%memused"): _memory,
    ("%scpu",): _pressure,
    ("%sio",): _pressure,
    ("%smem",): _pressure,
}


def report_of(heading: list[str]) -> tuple[str, ...] | None:
    """Returns the key of the report with this heading, or None if it is of no use."""
    return next((key for key in (CPU_REPORT, *REPORTS) if set(key).issubset(heading)), None)
