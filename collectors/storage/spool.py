"""The node-local folders through which a job's files reach the recorder."""

import fcntl
import os
import shutil
import socket
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from collectors.probe.faults import suppress
from collectors.probe.folder_locks import is_guarded
from collectors.probe.records import FORMAT
from collectors.probe.run_folders import KEEP_SECONDS, make_readable_folder, publish, user_folder
from collectors.process import is_running
from collectors.storage.lost_steps import copy_lost_steps
from collectors.storage.recording import (
    COMMAND_FILES,
    FAILURE_FILES,
    JOB_FILES,
    LOG_FILES,
    NOTE_FILES,
    RUN_FILE,
    STEP_FILES,
    TRACE_FILES,
    file_name,
    json_line,
    json_lines,
    make_run_folder,
    open_to_append,
    run_folder,
)

JOB_COUNTERS_FILE = "job-counters.json"  # The job's newest sample, for the node's collector.
CONTAINER_STEPS = "containers/steps"  # Where ranks in containers write.
COPIED_FILES = (
    RUN_FILE,
    JOB_FILES,
    COMMAND_FILES,
    LOG_FILES,
    FAILURE_FILES,
    NOTE_FILES,
    STEP_FILES,
    TRACE_FILES,
)
LONGEST_HEADER = 1 << 16
MAX_UNCOPIED_BYTES = 4 << 30  # Some 50 million steps of one rank.
REMEMBERED_STARTS = 10_000
LAST_SAMPLE_SECONDS = 3.0  # Enough for a recorder to see that its job is gone, and to end.


def spool_root() -> Path:
    """Returns TELEMETRY_SPOOL or /tmp. Not TMPDIR, which schedulers set for each job."""
    return Path(os.environ.get("TELEMETRY_SPOOL") or "/tmp").absolute()


def open_plain_file(path: Path) -> BinaryIO:
    """Opens a file to read, but no link, FIFO or device, which a job could leave in its spool."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(f"{path} is not a plain file")
    return os.fdopen(descriptor, "rb")


def _lock(path: Path, mode: int) -> int | None:
    """Returns a descriptor that holds the lock until all copies of it close, or None if taken."""
    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "rb") as file:
        # Never 0, 1 or 2, which are free if the job was started with one of them closed.
        descriptor = fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, 3)
    try:
        fcntl.flock(descriptor, mode)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


@contextmanager
def _locked(path: Path, mode: int = fcntl.LOCK_EX) -> Iterator[bool]:
    descriptor = _lock(path, mode)
    try:
        yield descriptor is not None
    finally:
        if descriptor is not None:
            os.close(descriptor)


def count_start(root: Path, key: str) -> int:
    """Counts a start under `key`, and returns how many this user has made on this node."""
    user = user_folder(root)
    with _locked(user / "lock"), open(user / "starts", "a+") as file:
        file.seek(0)
        keys = [*file.read().split()[-REMEMBERED_STARTS:], key]
        file.truncate(0)
        file.write("\n".join(keys))
    return keys.count(key)


@dataclass(frozen=True)
class RunSpool:
    """The spool of one start of one run on one node. All wrappers that overlap there share it."""

    folder: Path

    @classmethod
    def join(cls, root: Path, run_id: str, origin: str | None = None) -> tuple["RunSpool", int]:
        """Returns the run's live spool, or a new one, and a descriptor that keeps it live.

        All that one `origin` launches on this node share a spool, even if they come in turn.
        """
        user, node = user_folder(root), socket.gethostname()
        prefix = f"{file_name(run_id)}@{file_name(node)}@"
        with _locked(user / "lock"):
            spools = [cls(folder) for folder in user.glob(f"{prefix}*")]
            spool = next((spool for spool in spools if origin and spool.origin() == origin), None)
            spool = spool or next((spool for spool in spools if spool._stays_live()), None)
            if spool is None:
                spool = cls(user / f"{prefix}{time.time_ns()}")
                make_readable_folder(spool.folder)
                facts = {"format": FORMAT, "run_id": run_id, "node": node, "started": time.time()}
                spool.publish(RUN_FILE, json_line(facts | ({"origin": origin} if origin else {})))
            return spool, spool.keep_live()

    def keep_live(self) -> int:
        """Returns a descriptor that keeps the spool live for as long as it is open."""
        descriptor = _lock(self.folder / "live.lock", fcntl.LOCK_SH)
        assert descriptor is not None
        return descriptor

    @property
    def start_name(self) -> str:
        """`NODE@START`, as its folder in the recording is named."""
        return self.folder.name.partition("@")[2]

    def origin(self) -> str:
        return str(read_facts(self.folder / RUN_FILE).get("origin", self.start_name))

    def is_live(self) -> bool:
        with _locked(self.folder / "live.lock", fcntl.LOCK_EX | fcntl.LOCK_NB) as free:
            return not free

    def _stays_live(self) -> bool:
        """Whether the spool is live and not about to end, so that a rerun may join it.

        It waits for a recorder, which outlives a killed job by a moment.
        """
        deadline = time.monotonic() + LAST_SAMPLE_SECONDS
        while self.is_live():
            jobs = self.jobs()
            if not jobs or any(map(has_process, jobs)) or time.monotonic() > deadline:
                return True
            time.sleep(0.02)
        return False

    def _step_files(self) -> list[Path]:
        return [*self.folder.glob(STEP_FILES), *self.folder.glob(f"{CONTAINER_STEPS}/{STEP_FILES}")]

    def live_step_files(self) -> list[Path]:
        """Lists the files of the ranks that are alive, each of which holds a lock on its own."""
        return list(filter(_is_being_written, self._step_files()))

    def count_step_bytes(self) -> int:
        return sum(path.lstat().st_size for path in self._step_files())

    def elect_recorder(self) -> int | None:
        """A descriptor that makes its holder the recorder, or None if there is one already."""
        return _lock(self.folder / "recorder.lock", fcntl.LOCK_EX | fcntl.LOCK_NB)

    def publish(self, name: str, data: bytes) -> None:
        """Writes a file that any user can read, and that none sees half-written."""
        publish(self.folder / name, data)

    def write_job_facts(self, **facts: Any) -> None:
        """Appends facts to this wrapper's job file."""
        descriptor = os.open(
            self._own_file(JOB_FILES), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600
        )
        with open(descriptor, "ab") as file:
            file.write(json_line({"format": FORMAT, **facts}))

    def write_command(self, command: Sequence[str]) -> None:
        with open_to_append(self._own_file(COMMAND_FILES)) as file:
            file.write(json_line({"format": FORMAT, "command": command}))

    def write_end(self, status: int | None) -> list[dict[str, Any]]:
        """Records this wrapper's end, and returns the wrappers that are still active.

        Only the last gets none, even if several end at once.
        """
        with _locked(self.folder / "end.lock"):
            self.write_job_facts(ended=time.time(), status=status)
            return self.active_jobs()

    def active_jobs(self) -> list[dict[str, Any]]:
        return [job for job in self.jobs() if "ended" not in job and has_process(job)]

    def withdraw_job(self) -> None:
        self._own_file(JOB_FILES).unlink()
        self._own_file(COMMAND_FILES).unlink(missing_ok=True)

    def _own_file(self, pattern: str) -> Path:
        return self.folder / pattern.replace("*", str(os.getpid()))

    def jobs(self) -> list[dict[str, Any]]:
        """Returns the facts in each wrapper's job file."""
        return [facts for path in self.folder.glob(JOB_FILES) if (facts := read_facts(path))]

    def run_id(self) -> str:
        return str(read_facts(self.folder / RUN_FILE)["run_id"])

    def recording_folder(self, home: Path) -> Path:
        return run_folder(home, self.run_id()) / self.start_name

    def copy_to(self, recording: Path, is_last: bool = True) -> dict[Path, str]:
        """Appends what the recording lacks. Its own size is the offset, so nothing comes twice.

        Gives the files that were left out, and why.
        """
        recording.mkdir(parents=True, exist_ok=True)
        refused = {}
        for pattern in COPIED_FILES:
            for path in self.folder.glob(pattern):
                copy, status = recording / path.name, path.lstat()
                copied = copy.stat().st_size if copy.exists() else 0
                if not stat.S_ISREG(status.st_mode):
                    refused[path] = "it is not a plain file"
                elif status.st_size - copied > MAX_UNCOPIED_BYTES:
                    refused[path] = f"it has grown by over {MAX_UNCOPIED_BYTES >> 30} GiB at once"
                elif status.st_size <= copied:
                    continue
                elif os.access(path, os.R_OK):
                    with open_plain_file(path) as source, open_to_append(copy) as target:
                        source.seek(target.tell())
                        shutil.copyfileobj(source, target)
                elif pattern != NOTE_FILES:  # Those are private, and a container has its own user.
                    refused[path] = "it is another user's"
        copy_lost_steps((self.folder, self.folder / CONTAINER_STEPS), recording, is_last)
        return refused

    def mark_copied(self, jobs: list[dict[str, Any]] | None = None) -> None:
        """Marks the spool as copied for `jobs`, which had ended before the last copy began.

        A wrapper that joins later voids the mark.
        """
        self.publish("copied", json_line({"jobs": len(self.jobs() if jobs is None else jobs)}))

    def reserve_mark(self) -> None:
        """Takes the space that `mark_copied` needs, while the disk still has some."""
        (self.folder / ".copied").write_bytes(b" ")

    def unmark_copied(self) -> None:
        (self.folder / "copied").unlink(missing_ok=True)

    def is_copied(self) -> bool:
        return read_facts(self.folder / "copied").get("jobs") == len(self.jobs())

    def remove_old_spools(self) -> None:
        """Removes this user's old spools, first saving what no recorder has copied."""
        for folder in self.folder.parent.glob("*@*@*"):
            spool = RunSpool(folder)
            with suppress(OSError, KeyError, ValueError):
                newest = max(path.lstat().st_mtime for path in [folder, *folder.iterdir()])
                if time.time() - newest < KEEP_SECONDS or spool.is_live():
                    continue
                if is_guarded(folder) or spool.live_step_files():
                    continue
                with _locked(folder / "recorder.lock"):
                    for job in spool.jobs()[:1]:
                        spool._save_rest(Path(job["home"]))
                    for path in folder.glob(JOB_FILES):
                        path.unlink()  # First, so that a removal cut short is not copied again.
                    shutil.rmtree(folder)

    def _save_rest(self, home: Path) -> None:
        """Copies what the recording lacks, unless it was whole once and has been deleted."""
        if not self.is_copied():
            self.copy_to(make_run_folder(home, self.run_id()) / self.start_name)
        elif (recording := self.recording_folder(home)).exists():
            self.copy_to(recording)


def _is_being_written(path: Path) -> bool:
    with suppress(OSError), open_plain_file(path) as file:
        try:
            os.lockf(file.fileno(), os.F_TEST, 0)
        except (BlockingIOError, PermissionError):
            return True
    return False


def has_process(job: dict[str, Any]) -> bool:
    """Whether the wrapper or its command still runs."""
    return any(is_running(job[key]) for key in ("wrapper", "pid") if key in job)


def read_facts(path: Path) -> dict[str, Any]:
    """The JSON objects of a small file, merged. Empty if there is no such file."""
    with suppress(OSError), open_plain_file(path) as file:
        lines = json_lines(file.read(16 * LONGEST_HEADER))
        return {k: v for line in lines if isinstance(line, dict) for k, v in line.items()}
    return {}


def read_header(file: BinaryIO) -> dict[str, Any]:
    """The first line of a steps file. Empty if it is not whole yet, or is not a header."""
    lines = json_lines(file.readline(LONGEST_HEADER))
    return lines[0] if lines and isinstance(lines[0], dict) else {}
