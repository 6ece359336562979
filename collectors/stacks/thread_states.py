"""Reads whether a thread is running, or else which peer, file or lock it waits for."""

import ipaddress
import os
import platform
import struct
from functools import cached_property
from pathlib import Path

from collectors.probe.faults import suppress
from collectors.sources.kernel import attribute
from collectors.sources.mounts import MountTable
from collectors.storage.stack_formats import ThreadState, WaitKind

LONGEST_PATH = 300
NOT_DATA = ("/dev/", "/proc/", "/sys/", "/memfd:")
AT_CURRENT_FOLDER = -100
OUTSIDE_CALLS = {"D": WaitKind.PAGE_FAULT, "T": WaitKind.STOPPED, "t": WaitKind.STOPPED}

# System calls by what their arguments name. The numbers are those of x86-64, then of AArch64.
_ON_DESCRIPTOR = (
    (0, 1, 3, 5, 17, 18, 19, 20, 40, 42, 44, 45, 46, 47, 72, 73, 74, 75, 77, 217, 295, 296, 327),
    (25, 32, 46, 57, 61, *range(63, 72), 80, 82, 83, 203, 206, 207, 211, 212, 286),
)
_SYSTEM_CALLS = {
    "descriptor": _ON_DESCRIPTOR,
    "path": ((2, 4, 6, 21, 82, 83, 87), ()),
    "relative path": ((257, 262, 332), (34, 35, 38, 48, 56, 79, 291)),
    "poll": ((7, 271), (73,)),
    "select": ((23, 270), (72,)),
    WaitKind.LOCK: ((202,), (98,)),
    WaitKind.SLEEP: ((35, 230), (101, 115)),
    WaitKind.CHILD: ((58, 61, 247), (95, 260)),
}
_COLUMN = {"x86_64": 0, "aarch64": 1}.get(platform.machine())
KIND_OF_CALL = {
    number: kind
    for kind, numbers in _SYSTEM_CALLS.items()
    for number in (() if _COLUMN is None else numbers[_COLUMN])
}


class ThreadStates:
    """Reads the states of one process's threads from /proc, for a few seconds.

    It touches none of the job's files, as a hung mount would hang it too.
    """

    def __init__(self, pid: int) -> None:
        self._pid, self._proc = pid, f"/proc/{pid}"
        self._files: dict[int, int] = {}  # Opening one costs more than reading it.
        self._peers: dict[int, str] = {}  # By descriptor, as the table of sockets is slow to read.
        self._lasting_descriptors: set[str] | None = None

    def close(self) -> None:
        while self._files:
            os.close(self._files.popitem()[1])

    def read(self, thread_id: int) -> ThreadState:
        try:
            if thread_id not in self._files:
                path = f"{self._proc}/task/{thread_id}/syscall"
                self._files[thread_id] = os.open(path, os.O_RDONLY)
            words = os.pread(self._files[thread_id], 256, 0).decode().split()
        except OSError:  # It has ended.
            return ThreadState(WaitKind.UNKNOWN)
        if words[0] == "running":
            file = self._briefly_open_file() if thread_id == self._pid else None
            return self._on_file(WaitKind.RUNNING, file) if file else ThreadState(WaitKind.RUNNING)
        if words[0] == "-1":  # It waits outside a system call.
            stat = attribute(Path(f"{self._proc}/task/{thread_id}/stat"))
            return ThreadState(OUTSIDE_CALLS.get(stat.rpartition(") ")[2][:1], WaitKind.OTHER))
        with suppress(OSError, OverflowError, struct.error):  # The call has returned meanwhile.
            return self._in_call(int(words[0]), int(words[1], 16), int(words[2], 16))
        return ThreadState(WaitKind.OTHER)

    def _in_call(self, number: int, first: int, second: int) -> ThreadState:
        kind = KIND_OF_CALL.get(number)
        if kind == "descriptor":
            return self._on_descriptor(first & 0xFFFFFFFF)
        if kind == "poll" and second:
            return self._on_descriptor(struct.unpack("i", self._memory(first, 4))[0])
        if kind == "poll":
            return ThreadState(WaitKind.SLEEP)
        if kind == "select":  # Before Python 3.11, `time.sleep` selects on no descriptor.
            return ThreadState(WaitKind.OTHER if first & 0xFFFFFFFF else WaitKind.SLEEP)
        if kind == "path":
            return self._on_path(AT_CURRENT_FOLDER, first)
        if kind == "relative path":
            return self._on_path(struct.unpack("i", struct.pack("I", first % 2**32))[0], second)
        return ThreadState(kind if isinstance(kind, WaitKind) else WaitKind.OTHER)

    def _on_descriptor(self, descriptor: int) -> ThreadState:
        target = os.readlink(f"{self._proc}/fd/{descriptor}")
        if target.startswith("socket:["):
            if descriptor not in self._peers:
                self._peers[descriptor] = self._find_peer(target[8:-1])
            peer = self._peers[descriptor]
            return ThreadState(WaitKind.SOCKET, peer) if peer else ThreadState(WaitKind.PIPE)
        if target.startswith("pipe:"):
            return ThreadState(WaitKind.PIPE)
        return (
            self._on_file(WaitKind.FILE, target)
            if _is_data(target)
            else ThreadState(WaitKind.OTHER)
        )

    def _on_path(self, folder: int, address: int) -> ThreadState:
        path = os.fsdecode(self._memory(address, LONGEST_PATH).partition(b"\0")[0])
        if not path.startswith("/"):
            base = "cwd" if folder == AT_CURRENT_FOLDER else f"fd/{folder}"
            path = os.path.join(os.readlink(f"{self._proc}/{base}"), path)
        return self._on_file(WaitKind.FILE, os.path.normpath(path))

    def _on_file(self, state: WaitKind, path: str) -> ThreadState:
        return ThreadState(state, path[:LONGEST_PATH], *(self._mounts.find(path) or ()))

    @cached_property
    def _mounts(self) -> MountTable:
        return MountTable.of(self._pid)

    def _memory(self, address: int, size: int) -> bytes:
        """Reads an argument of the system call in which a thread waits."""
        with open(f"{self._proc}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, address)

    def _briefly_open_file(self) -> str | None:
        """Returns a file that was not open in all earlier samples, such as one being saved."""
        with suppress(OSError):
            descriptors = set(os.listdir(f"{self._proc}/fd"))
            self._lasting_descriptors = (self._lasting_descriptors or descriptors) & descriptors
            for descriptor in sorted(descriptors - self._lasting_descriptors, key=int)[:8]:
                if _is_data(target := os.readlink(f"{self._proc}/fd/{descriptor}")):
                    return target
        return None

    def _find_peer(self, inode: str) -> str:
        """Returns the address and port at a TCP socket's other end, or "" for another socket."""
        if f" {inode}" in attribute(Path(f"{self._proc}/net/unix")):
            return ""
        for table in ("tcp", "tcp6"):
            for row in attribute(Path(f"{self._proc}/net/{table}")).splitlines():
                if inode in row and (columns := row.split())[9] == inode:
                    return _address_and_port(columns[2])
        raise FileNotFoundError(inode)  # It has been closed, and the next sample looks again.


def _is_data(target: str) -> bool:
    return target.startswith("/") and not target.startswith(NOT_DATA)


def _address_and_port(text: str) -> str:
    """Decodes an end of a socket as /proc/net/tcp has it: 32-bit words in the host's order."""
    words, port = text.split(":")
    packed = b"".join(struct.pack("=I", int(words[i : i + 8], 16)) for i in range(0, len(words), 8))
    address = ipaddress.ip_address(packed)
    address = getattr(address, "ipv4_mapped", None) or address
    return f"{address if address.version == 4 else f'[{address}]'}:{int(port, 16)}"
