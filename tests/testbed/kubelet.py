"""Starts the containers of a pod's manifest under Podman, as a kubelet would."""

import re
import subprocess
import uuid
from pathlib import Path

from tests.testbed.runtimes import IMAGE, PYTHON


class Pod:
    """`node` stands for the node's /tmp, and `library` for what our own image has installed."""

    def __init__(self, spec, engine, node, library, network=None, name="pod"):
        self._spec, self._engine, self._node, self._library = spec, engine, node, library
        self._network = "host" if spec.get("hostNetwork") else f"ns:/run/netns/{network}"
        self._fields = {
            "metadata.uid": str(uuid.uuid4()),
            "metadata.namespace": "team",
            "spec.nodeName": node.name,
            "status.hostIP": "127.0.0.1",
        }
        self._logs = node.with_name(f"{node.name}-logs")
        (self._logs / f"team_{name}_{self._fields['metadata.uid']}").mkdir(parents=True)
        self._logs.chmod(0o750)

    def initialize(self):
        for container in self._spec["initContainers"]:
            subprocess.run(self.command(container), check=True)

    def command(self, container, *options):
        environment = {
            each["name"]: each.get("value")
            or self._fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
            for each in container["env"]
        }

        def expanded(text):
            return re.sub(r"\$\((\w+)\)", lambda found: environment[found[1]], text)

        flags = ["--network", self._network, "--cgroupns=private", *options]
        flags.append(f"--cgroup-parent=/kubepods-test/pod{self._fields['metadata.uid']}")
        flags += ["--pid=host"] * self._spec.get("hostPID", False)
        flags += [f"--env={name}={value}" for name, value in environment.items()]
        for mount in container["volumeMounts"]:
            source = self._volume(mount["name"], expanded(mount.get("subPathExpr", "")))
            flags.append(f"-v={source}:{mount['mountPath']}{':ro' * mount.get('readOnly', False)}")
        if cpu := container.get("resources", {}).get("limits", {}).get("cpu"):
            flags.append(f"--cpus={int(cpu.removesuffix('m')) / 1000}")
        words = container.get("command") or ["python", "-m", "telemetry", *container["args"]]
        if "cluster-telemetry" in container["image"]:
            group = container.get("securityContext", {}).get("runAsGroup", 65534)
            flags += [f"--user=65534:{group}", "--cap-drop=all", f"-v={self._library}:/library:ro"]
            flags.append("--env=PYTHONPATH=/library")
        return self._engine.run(*flags, IMAGE, PYTHON, *map(expanded, words[1:]))

    def _volume(self, name, sub_path):
        [volume] = (each for each in self._spec["volumes"] if each["name"] == name)
        if "emptyDir" in volume:
            folder = self._node.with_name(f"{self._fields['metadata.uid']}-{name}")
            folder.mkdir(exist_ok=True)
            folder.chmod(0o777)
            return folder
        path = volume["hostPath"]["path"]
        folder = {"/tmp": self._node, "/var/log/pods": self._logs}.get(path, Path(path))
        mode = folder.stat().st_mode
        for part in Path(sub_path).parts:  # Root makes each, with the volume's own mode.
            folder /= part
            folder.mkdir(exist_ok=True)
            folder.chmod(mode)
        return folder
