"""Lets another process read a job's output or its log, at no risk to the job."""

import fcntl
import json
import os
import select
import signal
import socket
import stat
import subprocess
import termios
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from collectors.probe.faults import suppress, warn
from collectors.process import start_python
from collectors.storage.file_position import read_position
from collectors.wrapper.job import FORWARDED

OWN_OUTPUT = "-"
OUTPUTS = (1, 2)
OUTPUT_FLAGS = 1  # Their index in a terminal's attributes.
LINGER_SECONDS = 0.5  # For a process that the job left behind, and that holds its output open.
READER_SECONDS = 5.0
QUIET: dict[str, Any] = {"stderr": subprocess.DEVNULL, "start_new_session": True}


def _above_standard(descriptor: int) -> int:
    """Moves a descriptor above 2. A lower one is free if we were started with it closed."""
    try:
        return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3)
    finally:
        os.close(descriptor)


def _terminal_like(output: int) -> tuple[int, int]:
    """Opens a pseudo-terminal with the settings and size of `output`."""
    ours, theirs = os.openpty()
    with suppress(termios.error):
        attributes = termios.tcgetattr(output)
        attributes[OUTPUT_FLAGS] &= ~termios.OPOST  # The real terminal will do that, once.
        termios.tcsetattr(theirs, termios.TCSANOW, attributes)
        termios.tcsetwinsize(theirs, termios.tcgetwinsize(output))
    return ours, theirs


class _Channel:
    """A pipe or pseudo-terminal that replaces one output, and the relay process that copies it.

    We hold its reading end too, so that a relay that is killed can be replaced.
    """

    def __init__(self, output: int) -> None:
        self._output = output
        ends = _terminal_like(output) if os.isatty(output) else os.pipe()
        self._source, self.job_end = map(_above_standard, ends)
        pair = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        sending, self.reader_end = (_above_standard(each.detach()) for each in pair)
        # A scheduler signals every process of a job, and the job's last output must get through.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, FORWARDED)
        try:
            self._relay: subprocess.Popen[bytes] | None = start_python(
                "collectors.wrapper.output_relay",
                *map(str, (self._source, sending)),
                stdout=output,
                pass_fds=(self._source, sending),
                **QUIET,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            os.close(sending)
        self._is_replaced = False

    def supervise(self) -> bool:
        """Replaces a relay that was killed, and returns whether there is more to relay."""
        if self._relay is None or (status := self._relay.poll()) is None:
            return self._relay is not None
        if status == 0 or (self._is_replaced and status != -signal.SIGKILL):
            self._relay = None
            os.close(self._source)  # If the far end is closed, the job now gets its SIGPIPE.
            return False
        # Before the output resumes, or the warning could land inside one of the job's lines.
        warn("the relay of the job's output was killed. The job goes on, and is read no more.")
        with suppress(OSError):
            self._relay = subprocess.Popen(
                ["cat"], stdin=self._source, stdout=self._output, **QUIET
            )
            self._is_replaced = True
        return True

    def drain(self) -> None:
        """Waits for a slow terminal or pipe, as the job would have."""
        deadline = time.monotonic() + LINGER_SECONDS
        while self.supervise() and not signal.sigpending() & {signal.SIGINT, signal.SIGTERM}:
            waiting = select.poll()
            waiting.register(self._source, select.POLLIN)
            events = sum(event for _, event in waiting.poll(0))
            if not events & select.POLLHUP and time.monotonic() > deadline:
                return
            time.sleep(0.005)
        if self._relay:
            with suppress(subprocess.TimeoutExpired):
                self._relay.wait(LINGER_SECONDS)


class OutputCapture:
    """Gives a reader process a copy of the job's output, or its log file.

    `reader` is the module to start, which gets one argument in JSON.
    """

    def __init__(self, log: str, reader: str, pattern: str | None) -> None:
        self._log, self._module, self._pattern = log, reader, pattern
        self._channels: list[_Channel] = []
        self._files: dict[str, tuple[int, str]] = {}  # Where each ended before the job started.
        self._descriptors: list[int] = []
        self._reader: subprocess.Popen[bytes] | None = None

    def open(self, environment: Mapping[str, str]) -> tuple[dict[str, str], dict[int, int]]:
        """Returns the job's environment, and the descriptors that replace its outputs."""
        if self._log != OWN_OUTPUT:
            self._follow(Path(os.path.expanduser(self._log)).absolute())
            return dict(environment), {}
        # Outputs to one place keep their order.
        replacements: dict[tuple[int, int], int | None] = {}
        outputs = {}
        for output in OUTPUTS:
            with suppress(OSError):  # Then the job keeps that output, and it is not read.
                if not os.get_inheritable(output):
                    continue  # It was closed, and one of our own files has taken its number.
                status = os.fstat(output)
                if (file_id := (status.st_dev, status.st_ino)) not in replacements:
                    replacements[file_id] = self._capture(output, status)
                if (descriptor := replacements[file_id]) is not None:
                    outputs[output] = descriptor
        unbuffered = {} if os.isatty(OUTPUTS[0]) else {"PYTHONUNBUFFERED": "1"}
        return {**unbuffered, **environment}, outputs

    def _follow(self, path: Path) -> None:
        offset, mark = read_position(path)
        self._files[str(path)] = offset, mark.hex()

    def _capture(self, output: int, status: os.stat_result) -> int | None:
        """Starts to capture one output. Returns its replacement, or None for a plain file."""
        if stat.S_ISREG(status.st_mode):
            with suppress(OSError):
                copy = _above_standard(os.open(f"/proc/self/fd/{output}", os.O_RDONLY))
                self._descriptors.append(copy)
                self._follow(Path(f"/proc/self/fd/{copy}"))
                return None
        self._channels.append(_Channel(output))
        return self._channels[-1].job_end

    def start(self, pid: int, folder: Path) -> None:
        sockets = [channel.reader_end for channel in self._channels]
        task = {"pid": pid, "folder": str(folder), "pattern": self._pattern}
        try:
            self._reader = start_python(
                self._module,
                json.dumps(task | {"files": self._files, "sockets": sockets}),
                stdout=subprocess.DEVNULL,
                pass_fds=(*sockets, *self._descriptors),
                **QUIET,
            )
        except OSError as error:
            warn(f"cannot read the log: {error}. The job goes on.")
        for descriptor in (*sockets, *self._descriptors, *(c.job_end for c in self._channels)):
            os.close(descriptor)

    def supervise(self) -> None:
        for channel in self._channels:
            channel.supervise()

    def close(self) -> None:
        """Waits, after the job's end, for the last output to be relayed and read."""
        for channel in self._channels:
            channel.drain()
        if self._reader:
            try:
                self._reader.wait(READER_SECONDS)
            except subprocess.TimeoutExpired:
                self._reader.kill()
        if self._log != OWN_OUTPUT and not all(map(os.path.isfile, self._files)):
            warn(f"there is no file {self._log}, so no steps were read from it.")
