"""Slurm's real accounting on `store`: slurmdbd, with MariaDB behind it."""

import shutil
import subprocess
from contextlib import contextmanager

from tests.commands import eventually
from tests.testbed.cluster import STORE
from tests.testbed.troubles import running

PROGRAMS = ("slurmdbd", "mariadbd", "mariadb-install-db")
QUIET = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
CONFIG = """
AuthType=auth/none
DbdHost=store
SlurmUser=root
PidFile={folder}/pid
LogFile={folder}/slurmdbd.log
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
"""
FOR_SLURM = """
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=store
AccountingStorageTRES=gres/gpu
"""


def why_not():
    missing = [name for name in PROGRAMS if not shutil.which(name)]
    return f"these tests need {', '.join(missing)}" if missing else None


@contextmanager
def accounting(logins):
    """Yields the lines that slurm.conf needs."""
    (folder := logins.folder / "accounting").mkdir()
    (folder / "slurmdbd.conf").write_text(CONFIG.format(folder=folder))
    (folder / "slurmdbd.conf").chmod(0o600)
    options = ["--no-defaults", "--user=root", f"--datadir={folder}/data"]
    subprocess.run(["mariadb-install-db", *options, "--skip-test-db"], check=True, **QUIET)
    options += [f"--socket={folder}/socket", "--bind-address=127.0.0.1", "--skip-grant-tables"]
    daemon, log = (
        ["env", f"SLURM_CONF={folder}/slurm.conf", "slurmdbd", "-D"],
        folder / "slurmdbd.log",
    )
    with running(logins.start_as_root(STORE, ["mariadbd", *options], **QUIET)):
        eventually((folder / "socket").exists)
        with running(logins.start_as_root(STORE, daemon, **QUIET)):
            eventually(lambda: log.exists() and "started" in log.read_text())
            yield FOR_SLURM
