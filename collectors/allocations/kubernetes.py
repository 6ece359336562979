"""Names a pod and finds its GPUs from the kubelet's own files, with no call to the API server."""

import json
import os
import re
from collections.abc import Set
from dataclasses import dataclass
from pathlib import Path

import psutil

from collectors.allocations.description import JobDescription
from collectors.probe.faults import suppress

POD_LOGS = "var/log/pods"  # It has a folder NAMESPACE_NAME_UID for each pod.
DEVICES = "var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"  # Only root may read it.
GPU_RESOURCE = re.compile(r".*/(gpu|mig-.*)")
# What training operators add to a job's name, as in wmt-worker-3 or wmt-node-0-3-x7k2p.
REPLICA = re.compile(r"-(master|chief|worker|launcher|node)(-\d+){1,2}(-[a-z0-9]{5})?$")


@dataclass(frozen=True)
class Kubelet:
    root: Path = Path("/")

    def describe(self, name: str, pids: Set[int]) -> JobDescription | None:
        """Describes the pod with this UID, or returns None if it has just ended."""
        starts = []
        for pid in pids:
            with suppress(psutil.Error):
                starts.append(psutil.Process(pid).create_time())
        if not starts:
            return None
        (namespace, pod), devices = self._names(name), self._gpus(name)
        return JobDescription(
            run_id=REPLICA.sub("", pod) or pod,
            job_id=name,
            owner=namespace,
            started=min(starts),
            account=namespace,
            gpu_count=None if devices is None else len(devices),
            # A card that pods share by time slices is listed as UUID::1.
            gpus=tuple(device.partition("::")[0] for device in devices or ()),
        )

    def own_processes(self, pids: Set[int]) -> Set[int]:
        return pids

    def state_of(self, job: JobDescription) -> str:
        return "finished"  # Only the API server knows a pod's exit status.

    def _names(self, uid: str) -> tuple[str, str]:
        with suppress(OSError, ValueError):
            for folder in os.listdir(self.root / POD_LOGS):
                if folder.endswith(f"_{uid}"):
                    namespace, name, _ = folder.split("_")
                    return namespace, name
        return "unknown", uid

    def _gpus(self, uid: str) -> list[str] | None:
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            entries = json.loads((self.root / DEVICES).read_bytes())["Data"]["PodDeviceEntries"]
            return [
                device
                for entry in entries or ()
                if entry["PodUID"] == uid and GPU_RESOURCE.fullmatch(entry["ResourceName"])
                for of_numa_node in entry["DeviceIDs"].values()
                for device in of_numa_node
            ]
        return None
