"""Manages unpacked bundles and the `telemetry` command, which nodes with one home share."""

import base64
import io
import os
import shlex
import shutil
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path

from collectors.probe.faults import suppress
from telemetry.errors import TelemetryError
from telemetry.fleet.node import layout
from telemetry.fleet.node.records import Platform

# A host that was not deployed to, such as a login node with the same home, borrows another's.
COMMAND = """#!{shell}
_nodes={nodes}
for _node in "$_nodes/$(uname -n)" "$_nodes"/*; do
    [ -f "$_node/{release}" ] || continue
    exec "$(cat "$_node/{python}")" -E "$(cat "$_node/{release}")" "$@"
done
echo "telemetry: no node is deployed in $_nodes. Run telemetry fleet deploy." >&2
exit 1
"""


def platform() -> Platform:
    psutil_major = 0
    with suppress(Exception):
        import psutil

        psutil_major = int(psutil.version_info[0])
    major, minor = sys.version_info[:2]
    return Platform(
        machine=os.uname().machine,
        musl="musl" in str(sysconfig.get_config_var("HOST_GNU_TYPE")),
        abi=f"cp{major}{minor}{sys.abiflags}",
        python_version=f"{major}.{minor}",
        psutil_major=psutil_major,
    )


def claim(name: str) -> bool:
    """Returns whether a release is already unpacked here.

    It first makes this node's folder, which keeps other nodes from removing the shared files.
    """
    layout.node_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    return layout.release_folder(name).is_dir()


def unpack(name: str, data: str) -> None:
    """Unpacks a release atomically. It never changes, so running jobs survive an upgrade."""
    folder = layout.release_folder(name)
    folder.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as draft:
        try:
            zipfile.ZipFile(io.BytesIO(base64.b64decode(data))).extractall(Path(draft, name))
            Path(draft, name).rename(folder)
        except OSError as error:
            if not folder.is_dir():  # Or another node of this home came first.
                raise TelemetryError(f"cannot write {folder}: {error.strerror}.") from None


def install_command() -> Path:
    """Installs the `telemetry` command, and returns its path.

    It is linked into ~/.local/bin unless the user has a `telemetry` there already.
    """
    command, link = _command_and_link()
    text = COMMAND.format(
        # dash would drop a job's exported functions, `module` among them.
        shell="/bin/bash" if os.access("/bin/bash", os.X_OK) else "/bin/sh",
        nodes=shlex.quote(str(layout.node_folder().parent)),
        python=layout.PYTHON_FILE,
        release=layout.RELEASE_FILE,
    )
    # Over NFS, replacing it would fail a node that is reading it.
    if not command.exists() or os.fsdecode(command.read_bytes()) != text:
        layout.write_atomically(command, text, 0o755)
    with suppress(OSError):
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(command)
    return link if _is_ours(link) else command


def remove_shared_files() -> None:
    """Removes the releases and the command, if no node of this home is deployed any more."""
    try:
        layout.node_folder().parent.rmdir()
    except OSError:
        return
    if _is_ours(link := _command_and_link()[1]):
        link.unlink(missing_ok=True)
    shutil.rmtree(layout.root(), ignore_errors=True)


def _command_and_link() -> tuple[Path, Path]:
    return layout.root() / "telemetry", Path.home() / ".local/bin/telemetry"


def _is_ours(link: Path) -> bool:
    return link.is_symlink() and link.readlink() == _command_and_link()[0]
