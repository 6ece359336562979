"""Derives a run id on which all wrappers of one job agree, and which no other job gets."""

import hashlib
import os
import re
import socket
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from collectors.launchers import rendezvous
from collectors.launchers.commands import LaunchCommand
from collectors.probe.faults import suppress
from collectors.probe.location import USUAL_PORTS, slurm_job, slurm_step
from collectors.probe.timeouts import call_with_timeout
from collectors.storage.recording import LONGEST_RUN_ID, is_run_id
from collectors.storage.spool import count_start, spool_root

NAMESPACE_FILE = "var/run/secrets/kubernetes.io/serviceaccount/namespace"


@dataclass(frozen=True)
class Tasks:
    """Processes that one launcher started together, and whose output it gathers."""

    name: str
    own: int
    count: int


def _short_hash(*texts: str) -> str:
    return hashlib.sha256(os.fsencode("\0".join(texts))).hexdigest()[:10]


def _joined(*parts: str) -> str:
    return "-".join(filter(None, parts))


def _hydra_port() -> str:
    """Returns mpirun's control port, which identifies a job under MPICH and Intel MPI.

    They put no id in a rank's variables, but their proxy has the port on its command line.
    """
    process = Path("/proc/self")
    while parent := re.search(r"^PPid:\s*(\d+)", _text(process / "status"), re.M):
        process = process.with_name(parent[1])
        line = _text(process / "cmdline")
        if found := re.search(r"pmi_proxy\0.*--control-port\0([^\0]+)", line):
            return found[1]
    return ""


def _is_typed_at_a_prompt(variables: Mapping[str, str]) -> bool:
    """Detects a shell as of `srun -n 4 --pty bash`, whose other tasks do not run this command."""
    line = _text(Path(f"/proc/{variables.get('SLURM_TASK_PID', '0')}/cmdline"))
    is_shell = re.fullmatch(r"([^\0]*/)?(ba|z|k|t?c|fi|da)?sh(\0-[\w-]+)*\0", line)
    return "SLURM_PTY_PORT" in variables and is_shell is not None


def tasks_of(variables: Mapping[str, str]) -> Tasks | None:
    """Returns the group of tasks that this process is in, or None if it is alone.

    The innermost launcher counts: under mpirun, Slurm's variables describe mpirun's daemons.
    """

    def tasks(name: str, own: str, *counts: str) -> Tasks | None:
        numbers = [variables.get(own, ""), next(filter(None, map(variables.get, counts)), "")]
        if name and all(map(str.isdecimal, numbers)) and int(numbers[1]) > 1:
            return Tasks(name, *map(int, numbers))
        return None

    def named(kind: str, *keys: str | None) -> str:
        known = list(filter(None, keys))
        return _joined(slurm_job(variables), kind, _short_hash(*known)) if known else ""

    get = variables.get
    server = get("HOROVOD_GLOO_RENDEZVOUS_ADDR", "")
    server = socket.gethostname() if server.startswith("127.") else server
    horovod = named("horovod", server, get("HOROVOD_GLOO_RENDEZVOUS_PORT"))
    # Up to version 4 the job's number has only 16 bits that vary. The key is random.
    key = get("OMPI_MCA_orte_precondition_transports")
    open_mpi = named("mpi", get("PMIX_NAMESPACE"), get("OMPI_MCA_ess_base_jobid"), key)
    hydra = named("mpi", get("I_MPI_HYDRA_UUID") or _hydra_port()) if get("PMI_RANK") else ""
    step = "" if _is_typed_at_a_prompt(variables) else slurm_step(variables)
    return (
        tasks(horovod, "HOROVOD_RANK", "HOROVOD_SIZE")
        or tasks(open_mpi, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
        or tasks(hydra, "PMI_RANK", "PMI_SIZE")
        or tasks(step, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS")
    )


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace").strip()
    return ""


def _namespace(variables: Mapping[str, str], root: Path) -> str:
    """Returns the pod's namespace, from its service account or else its DNS search path."""
    found = re.search(r"^search ([\w-]+)\.svc\.", _text(root / "etc/resolv.conf"), re.M)
    return _text(root / NAMESPACE_FILE) or (
        found[1] if found else variables.get("POD_NAMESPACE", "")
    )


def _name(command: LaunchCommand, host: str, root: Path) -> str:
    variables = command.variables
    endpoint, tasks = rendezvous.find(command), tasks_of(variables)
    is_indexed = "JOB_COMPLETION_INDEX" in variables
    is_pod = is_indexed or "KUBERNETES_SERVICE_HOST" in variables
    scope = slurm_job(variables) or (_namespace(variables, root) if is_pod else "")
    if endpoint is not rendezvous.ALONE:
        # Before the rendezvous, whose host changes when a job is requeued.
        if tasks and (endpoint is None or endpoint.members == tasks.count):
            port = endpoint.port if endpoint else ""
            return _joined(tasks.name, "" if port in USUAL_PORTS else port)
        if endpoint:
            return _joined(scope, endpoint.name(host))
        has_peers = "RANK" in variables and variables.get("WORLD_SIZE", "1") != "1"
        # Pods that talk to each other have a subdomain. Those of a sweep need none.
        has_subdomain = re.search(
            rf"\s{re.escape(host)}\.[\w-]+\.[\w-]+\.svc\b", _text(root / "etc/hosts")
        )
        if is_pod and (has_peers or (is_indexed and has_subdomain)):
            return _joined(scope, re.sub(r"(-(master|chief|worker))?-\d+$", "", host))
        if has_peers and scope:
            return scope
    if slurm_job(variables):
        name = _joined(slurm_step(variables) or scope, f"task{tasks.own}" if tasks else "")
        return _numbered_by_start(name, variables.get("SLURM_RESTART_COUNT", "0"))
    return _numbered_by_start(_joined(scope, host), "") if is_indexed else ""


def _numbered_by_start(name: str, restart: str) -> str:
    """Adds `-2`, `-3`... for the later wrappers of one batch script, alike after a requeue."""
    with suppress(OSError):
        number = call_with_timeout(
            lambda: count_start(spool_root(), _short_hash(name, restart)), spool_root()
        )
        return name if number == 1 else f"{name}-{number}"
    return ""


def timed_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"


def run_id_for(command: LaunchCommand, host: str, root: Path = Path("/")) -> str:
    """Returns the id for a run that was given none. docs/launchers.md lists the rules."""
    name = _name(command, host, root)
    if not name:
        return timed_run_id()
    readable = "".join(filter(str.isprintable, name))[: LONGEST_RUN_ID // 2]
    return name if is_run_id(name) else f"{readable}-{_short_hash(name)}"
