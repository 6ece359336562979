"""Runs py-spy on one process, tells when it takes each sample, and reads its output."""

import ctypes
import json
import os
import select
import shutil
import signal
import sys
import sysconfig
import time
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from collectors.probe.faults import suppress
from collectors.process import open_unnamed_file

IN_OPEN = 0x20  # From linux/inotify.h.
CPU_CLOCK = 2  # With a process id, as `clock_getcpuclockid` combines them.
OUTPUT_DESCRIPTOR = 3
# py-spy stamps a sample once it has read it, and we hear of it as it begins, a little late.
STAMP_TOLERANCE_SECONDS = 0.01
ATTACH_NOTICES = 8  # The first sample is among this many notices, as attaching causes some too.


class SamplingError(Exception):
    """Says why a process cannot be sampled, and what would allow it."""


class PythonFrame(NamedTuple):
    function: str
    file: str
    line: int


class StackChange(NamedTuple):
    """A thread's stack, outermost frame first, from this moment until its next change."""

    seconds: float  # Since py-spy started.
    thread: str  # As in "thread (1234): MainThread".
    frames: tuple[PythonFrame, ...]


def find_py_spy() -> str:
    """Returns the program that was installed with us, or else the one on the PATH."""
    user_scripts = sysconfig.get_path("scripts", "posix_user")
    folders = (os.path.dirname(sys.executable), sysconfig.get_path("scripts"), user_scripts)
    if found := shutil.which("py-spy", path=os.pathsep.join(folders)) or shutil.which("py-spy"):
        return found
    raise SamplingError("py-spy is not installed there. Run `pip install py-spy`")


class PySpy:
    """One running `py-spy record`.

    Its output does not say whether a thread was running or waiting. But it lists the process's
    threads for each sample, so inotify on that folder tells us when to look at them ourselves.
    """

    def __init__(self, pid: int, notices: int, messages: int, output: int) -> None:
        self._pid, self._notices, self._messages, self._output = pid, notices, messages, output
        self._said, self._ran_ns = b"", 0
        self.cpu_seconds = 0.0
        self.has_ended = False

    @classmethod
    @contextmanager
    def recording(cls, pid: int, rate: int, longest_seconds: int) -> Iterator["PySpy"]:
        """Starts py-spy. It ends by itself after about `longest_seconds`, should we be killed."""
        command = [find_py_spy(), "record", "--nonblocking", "--idle", "--threads"]
        command += ["--full-filenames", "--format=chrometrace", f"--pid={pid}", f"--rate={rate}"]
        command += [f"--duration={longest_seconds}", f"--output=/proc/self/fd/{OUTPUT_DESCRIPTOR}"]
        with ExitStack() as stack:
            stack.callback(os.close, notices := _notify_on_open(f"/proc/{pid}/task"))
            stack.callback(os.close, output := open_unnamed_file("stacks"))
            messages, their_messages = os.pipe()
            stack.callback(os.close, messages)
            try:
                spy = cls(_spawn(command, their_messages, output), notices, messages, output)
            finally:
                os.close(their_messages)
            stack.callback(spy._reap)
            yield spy

    def wait_for_sample(self, seconds: float) -> bool:
        """Waits until py-spy takes a sample, and returns whether it did."""
        poll = select.poll()
        poll.register(self._notices, select.POLLIN)
        poll.register(self._messages, select.POLLIN)
        ready = dict(poll.poll(seconds * 1000))
        if self._messages in ready:
            said = os.read(self._messages, 4096)
            self._said, self.has_ended = (self._said + said)[-4096:], not said
        if self._notices not in ready:
            return False
        os.read(self._notices, 4096)
        # Other programs list threads too. It was one of those if py-spy has not run meanwhile.
        before, self._ran_ns = self._ran_ns, time.clock_gettime_ns(~self._pid << 3 | CPU_CLOCK)
        return self._ran_ns > before

    def interrupt(self) -> None:
        """Asks py-spy to write its output and end, which it does at its next sample."""
        os.kill(self._pid, signal.SIGINT)

    def read_changes(self) -> list[StackChange]:
        """Returns its output, once it has ended. Raises SamplingError if it has none."""
        data = os.pread(self._output, os.fstat(self._output).st_size, 0)
        if not data:
            last_words = self._said.decode(errors="replace").strip().splitlines()[-1:]
            raise SamplingError(f"py-spy could not read the job: {''.join(last_words)[:200]}")
        return parse_trace(data)

    def _reap(self) -> None:
        if not self.has_ended:
            os.kill(self._pid, signal.SIGKILL)
        usage = os.wait4(self._pid, 0)[2]
        self.cpu_seconds = usage.ru_utime + usage.ru_stime


def _notify_on_open(folder: str) -> int:
    """Returns a descriptor that becomes readable each time that anyone opens the folder."""
    libc = ctypes.CDLL(None, use_errno=True)
    if (descriptor := int(libc.inotify_init1(os.O_CLOEXEC))) < 0:
        raise SamplingError("inotify has no instance to spare. Raise fs.inotify.max_user_instances")
    if libc.inotify_add_watch(descriptor, os.fsencode(folder), IN_OPEN) < 0:
        code = ctypes.get_errno()
        os.close(descriptor)
        raise OSError(code, os.strerror(code), folder)
    return descriptor


def _spawn(command: Sequence[str], messages: int, output: int) -> int:
    """Starts a command that holds none of our locks, and heeds no signal but SIGINT.

    A scheduler signals every process of a job, and the last samples are worth keeping.
    """
    actions: list[tuple[object, ...]] = []
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            if descriptor > 2 and os.get_inheritable(descriptor):
                actions.append((os.POSIX_SPAWN_CLOSE, descriptor))
    for ours, theirs in ((messages, 1), (messages, 2), (output, OUTPUT_DESCRIPTOR)):
        actions.append((os.POSIX_SPAWN_DUP2, ours, theirs))
    return os.posix_spawn(
        command[0],
        list(command),
        {name: os.environ[name] for name in ("TMPDIR",) if name in os.environ},
        file_actions=actions,
        setsigmask=signal.valid_signals() - {signal.SIGINT},
        setsigdef=(signal.SIGINT,),
    )


def parse_trace(data: bytes) -> list[StackChange]:
    """Turns a Chrome trace, whose events begin and end frames, into whole stacks in time order."""
    stacks: dict[int, list[PythonFrame]] = {}
    changes: dict[tuple[float, int], tuple[PythonFrame, ...]] = {}
    events = json.loads(data)
    for event, following in zip(events, [*events[1:], None], strict=False):
        stack = stacks.setdefault(event["tid"], [])
        if event["ph"] == "B":
            place = event["args"]
            stack.append(PythonFrame(event["name"], place["filename"], place.get("line") or 0))
        elif stack:
            stack.pop()
        if not following or (following["ts"], following["tid"]) != (event["ts"], event["tid"]):
            changes[event["ts"] / 1e6, event["tid"]] = tuple(stack)
    return [
        StackChange(seconds, frames[0].function, frames[1:])  # The first frame names the thread.
        for (seconds, _), frames in sorted(changes.items())
        if frames
    ]


def stacks_at(
    times: Sequence[float], changes: Sequence[StackChange]
) -> Iterator[list[StackChange]]:
    """Yields each thread's newest change, for each time when py-spy was seen to take a sample."""
    start = _start_time(times, changes) if times and changes else 0.0
    newest: dict[str, StackChange] = {}
    waiting = list(reversed(changes))
    for moment in times:
        while waiting and start + waiting[-1].seconds <= moment + STAMP_TOLERANCE_SECONDS:
            change = waiting.pop()
            newest[change.thread] = change
        yield list(newest.values())


def _start_time(times: Sequence[float], changes: Sequence[StackChange]) -> float:
    """Returns when py-spy's clock started: the time by which its changes best match `times`."""

    def mismatch(start: float) -> float:
        total = 0.0
        for change in changes[:: len(changes) // 32 + 1]:
            place = bisect_left(times, moment := start + change.seconds)
            total += min(abs(each - moment) for each in times[max(place - 1, 0) : place + 1])
        return total

    return min((each - changes[0].seconds for each in times[:ATTACH_NOTICES]), key=mismatch)
