"""Names and makes a run's folders, alike for a wrapper and for a probe that has none."""

from __future__ import annotations

import hashlib
import os
import re
import stat
from functools import cache
from pathlib import Path

from .faults import suppress

USER_FOLDERS = "telemetry-spool-*"
RUN_FILE = "run.json"
KEEP_SECONDS = 600  # After its run, so that a collector can still read the end of it.


def file_name(text: str) -> str:
    """Returns a name for the text that any file system takes, and that no other text maps to."""
    if re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,63}", text):
        return text
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:12]
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', text)[:40]}~{digest}"


@cache
def _on_host(uid: int) -> int:
    """Returns a user id as the node knows it. A container may have mapped ours to root's."""
    with suppress(OSError, ValueError):
        for line in Path("/proc/self/uid_map").read_text().splitlines():
            inside, outside, count = map(int, line.split())
            if inside <= uid < inside + count:
                return outside + uid - inside
    return uid


def run_folder(home: Path, run_id: str) -> Path:
    """Returns a run's recording: this user's own folder, if another had taken the usual one."""
    usual = home / "runs" / file_name(run_id)
    own = personal_folder(usual)
    return own if os.path.isdir(own) else usual


def personal_folder(usual: Path) -> Path:
    return usual.with_name(f"{usual.name}~u{_on_host(os.getuid())}")


def user_folder(root: Path) -> Path:
    """This user's own folder. If another user has taken its name, the next name serves."""
    root.mkdir(parents=True, exist_ok=True)
    uid = _on_host(os.getuid())
    for suffix in ("", *(f"-{n}" for n in range(1, 100)), f"-{os.urandom(4).hex()}"):
        folder = root / USER_FOLDERS.replace("*", f"{uid}{suffix}")
        with suppress(FileExistsError):
            make_readable_folder(folder)
        status = folder.lstat()
        if stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid():
            return folder
    raise PermissionError(f"other users hold every spool folder in {root}")


def make_readable_folder(folder: Path) -> None:
    folder.mkdir(mode=0o755)
    folder.chmod(0o755)  # Whatever the umask: the node's collector runs as another user.


def publish(path: Path, data: bytes) -> None:
    """Writes a file that any user can read, and that none sees half-written."""
    draft = path.with_name(f".{path.name}")
    draft.write_bytes(data)
    draft.chmod(0o644)
    draft.replace(path)
