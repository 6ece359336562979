"""Which network NCCL chose on each node, and why, from its lines under NCCL_DEBUG=INFO.

gpu1:41:52 [0] NCCL INFO NET/IB : No device found.
gpu1:41:52 [0] NCCL INFO NET/Socket : Using [0]eth0:10.0.0.1<0>
gpu1:41:52 [0] NCCL INFO Channel 00/0 : 7[7] -> 8[0] [send] via NET/Socket/0
"""

import re
from dataclasses import dataclass, field
from typing import Any

from telemetry.importers.context import Context
from telemetry.importers.reader import Match, Reader, fact, prefix

HOSTS_KEY = "nccl"  # In `Context.facts`: a list with the fields of `NcclHost`.
SOCKETS = "Socket"
MAX_HOSTS, MAX_INTERFACES = 10_000, 16
PROCESS = re.compile(r"([\w.-]{1,100}):(\d+):\d+ \[-?\d+\] (?:[^\[]* )?$")
# The first that a node's lines show is its reason. A setting explains why no device was looked for.
REASONS = (
    *("sockets-chosen", "ib-disabled", "plugin-failed", "no-libibverbs"),
    *("no-matching-device", "no-device"),
)


@dataclass
class _Host:
    network: str | None = None
    is_chosen: bool = False  # NCCL has named it as its choice, and not only as one that works.
    interfaces: list[str] = field(default_factory=list)
    used_interfaces: set[int] = field(default_factory=set)
    signs: set[str] = field(default_factory=set)
    has_sent: bool = False
    processes: set[str] = field(default_factory=set)

    def fields(self, name: str) -> dict[str, Any]:
        signs = self.signs
        if {"no-device", "devices-named"} <= signs:
            signs = signs | {"no-matching-device"}
        is_sockets = self.network == SOCKETS
        used = [each for n, each in enumerate(self.interfaces) if n in self.used_interfaces]
        return {
            "name": name,
            "network": self.network,
            "interfaces": (used or self.interfaces[:]) if is_sockets else [],
            "reason": next((each for each in REASONS if each in signs and is_sockets), None),
            "lacks_plugin": "no-plugin" in signs,
            "has_sent": self.has_sent,
        }


class NcclInfo(Reader):
    name = "NCCL INFO"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._hosts: dict[str, _Host] = {}

    def read(self, block: str) -> None:
        if "NCCL " not in block:
            return
        self.apply(self.rules, block)
        if hosts := [host.fields(name) for name, host in self._hosts.items() if host.network]:
            self.context.facts[HOSTS_KEY] = hosts

    def _host(self, found: Match) -> _Host:
        """Returns the node of a line. A new process after a choice means that the job restarted."""
        process = PROCESS.search(prefix(found))
        name = process[1] if process else ""
        if name not in self._hosts and len(self._hosts) >= MAX_HOSTS:
            return _Host()
        host = self._hosts.setdefault(name, _Host())
        if process and process[2] not in host.processes:
            if host.has_sent:
                host = self._hosts[name] = _Host()
            host.processes.add(process[2])
        return host

    @fact(r"NCCL INFO Using (?:internal N|n)etwork ([\w ./-]{1,40}?) *(?:\n|$)")
    def _chosen(self, found: Match) -> None:
        host = self._host(found)
        host.network, host.is_chosen = found[1], True

    @fact(r"NCCL INFO [^\n]{0,80}? via NET/([\w .-]{1,40})/(\d+)", "via NET/")
    def _channel(self, found: Match) -> None:
        process = PROCESS.search(prefix(found))
        host = self._hosts.get(process[1] if process else "") or self._host(found)
        if process:
            host.processes.add(process[2])
        host.network, host.is_chosen, host.has_sent = found[1], True, True
        host.used_interfaces.add(int(found[2]))

    @fact(r"NCCL INFO NET/(Socket|IB) ?: Using (\[0\][^\n]*)")
    def _devices(self, found: Match) -> None:
        host = self._host(found)
        if found[1] == SOCKETS:
            host.interfaces = re.findall(r"\[\d+\]([\w.-]{1,40}):", found[2])[:MAX_INTERFACES]
        if not host.is_chosen and host.network != "IB":
            host.network = found[1]

    @fact(r"NCCL INFO NET : Using interface ([\w.-]{1,40}):")
    def _old_interface(self, found: Match) -> None:
        if found[1] not in (interfaces := self._host(found).interfaces):
            interfaces[:] = [*interfaces, found[1]][:MAX_INTERFACES]

    @fact(r"NCCL INFO NCCL_(IB_DISABLE|NET|IB_HCA) set (?:by environment )?to =?([^\s.]+)")
    def _setting(self, found: Match) -> None:
        signs = self._host(found).signs
        if found[1] == "IB_HCA":
            signs.add("devices-named")
        elif found[1] == "IB_DISABLE" and found[2] != "0":
            signs.add("ib-disabled")
        elif found[2].lower() == SOCKETS.lower():
            signs.add("sockets-chosen")

    @fact(r"NCCL INFO NET/IB ?: No device found")
    def _no_device(self, found: Match) -> None:
        self._host(found).signs.add("no-device")

    @fact(r"NCCL (?:INFO|WARN) Failed to open libibverbs", "libibverbs")
    def _no_library(self, found: Match) -> None:
        self._host(found).signs.add("no-libibverbs")

    @fact(r"NCCL (?:INFO|WARN) NET/OFI [^\n]{0,40}(?:ation|plugin) failed", "NET/OFI")
    @fact(r"NCCL (?:INFO|WARN) NET/OFI (?:Only EFA provider|No eligible providers)", "NET/OFI")
    def _plugin_failed(self, found: Match) -> None:
        self._host(found).signs.add("plugin-failed")

    @fact(r"NCCL INFO NET/Plugin ?: (?:No plugin found|Could not find|Plugin load)")
    def _no_plugin(self, found: Match) -> None:
        self._host(found).signs.add("no-plugin")
