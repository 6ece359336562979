"""Finds a job's rendezvous endpoint in its command line and variables."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from collectors.launchers.commands import LaunchCommand
from collectors.probe.faults import suppress

LOOPBACK = re.compile(r"localhost(\..*)?|127(\.\d+){3}|0\.0\.0\.0|\[?::1?\]?|")


@dataclass(frozen=True)
class Rendezvous:
    members: int | None  # How many wrappers may meet there. None if that varies or is not known.
    host: str = ""
    port: str = ""
    label: str = ""  # One rendezvous server can hold many jobs.
    script: str = ""

    def name(self, own_host: str) -> str:
        """Returns a run id, with `localhost` replaced by this machine's own name."""
        host = own_host if LOOPBACK.fullmatch(self.host.lower()) else self.host
        parts = (self.script, host.lower(), self.port, self.label)
        return "-".join(filter(None, parts))


ALONE = Rendezvous(1)  # This one command starts the whole job.


def find(command: LaunchCommand) -> Rendezvous | None:
    """Returns the rendezvous, ALONE if this command starts the whole job, or None if unknown."""
    if command.launcher == "torchrun":
        return _of_torchrun(command)
    if command.launcher == "accelerate":
        return _of_accelerate(command)
    if command.launcher == "deepspeed" and command.option("--no-ssh") is not None:
        host, port = command.option("--master-addr"), command.option("--master-port")
        return _at(f"{host or ''}:{port or 29500}", command.option("--num-nodes"), command.script)
    return ALONE if command.launcher else _of_variables(command.variables)


def _at(endpoint: str, members: str | None, script: str = "", label: str = "") -> Rendezvous | None:
    """Builds a rendezvous at `HOST[:PORT]`. `members` is a number, or torchrun's `min:max`."""
    sizes = set((members or "").split(":"))
    found = re.fullmatch(r"(.*?)(?::(\d+))?", endpoint, re.S)
    if sizes == {"1"} or not found or found[2] == "0":
        return ALONE
    if re.search(r"[$`]", endpoint + label):
        return None  # A shell has yet to fill it in.
    size = sizes.pop() if len(sizes) == 1 else ""
    label = "" if label == "none" else label
    return Rendezvous(
        int(size) if size.isdecimal() else None, found[1], found[2] or "", label, script
    )


def _of_torchrun(command: LaunchCommand) -> Rendezvous | None:
    def given(name: str, *spellings: str) -> str:
        variable = f"PET_{name.upper().replace('-', '_')}"
        return command.option(f"--{name}", *spellings) or command.variables.get(variable, "")

    if command.option("--standalone") is not None:
        return ALONE
    nodes, endpoint = given("nnodes", "--nnode") or "1", given("rdzv-endpoint")
    if given("rdzv-backend") in ("", "static"):  # It ignores --rdzv-id, so nodes may differ in it.
        endpoint = endpoint or f"{given('master-addr')}:{given('master-port') or 29500}"
        return _at(endpoint, nodes, command.script)
    return _at(endpoint, nodes, command.script, given("rdzv-id"))


def _of_accelerate(command: LaunchCommand) -> Rendezvous | None:
    variables, settings = command.variables, ""
    cache = os.path.join(variables.get("XDG_CACHE_HOME", "~/.cache"), "huggingface")
    default = os.path.join(variables.get("HF_HOME", cache), "accelerate/default_config.yaml")
    path = Path(os.path.expanduser(command.option("--config-file") or default))
    with suppress(OSError):
        settings = path.read_text(errors="replace") if path.is_file() else ""

    if not settings and command.option("--config-file"):
        return None  # It may be inside a container.

    def given(name: str) -> str:
        """Returns a setting from the options, or else from the flat YAML or JSON config file."""
        found = re.search(rf"""(?:^|"){name}"?: *['"]?(?!null)([^\s'",]+)""", settings, re.M)
        return command.option(f"--{name.replace('_', '-')}") or (found[1] if found else "")

    endpoint = f"{given('main_process_ip')}:{given('main_process_port') or 29500}"
    return _at(endpoint, given("num_machines") or "1", command.script)


def _of_variables(variables: Mapping[str, str]) -> Rendezvous | None:
    def first(*names: str) -> str:
        return next(filter(None, map(variables.get, names)), "")

    label = first("TORCHELASTIC_RUN_ID")
    size = first("PET_NNODES", "WORLD_SIZE", "NNODES")
    if size and (host := first("PET_RDZV_ENDPOINT")):
        return _at(host, size, label=first("PET_RDZV_ID"))
    if size and re.fullmatch(r"[0-9a-f-]{36}", label):  # torchrun made it up, for this job alone.
        return _at(f"torchrun-{label[:8]}", size)
    if size and (host := first("PET_MASTER_ADDR", "MASTER_ADDR")):
        return _at(f"{host}:{first('PET_MASTER_PORT', 'MASTER_PORT') or 29500}", size, label=label)
    if host := first("JAX_COORDINATOR_ADDRESS"):
        return _at(host, None)
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        addresses = list(chain(*json.loads(variables["TF_CONFIG"])["cluster"].values()))
        return _at(min(addresses), str(len(addresses)))
    return None
