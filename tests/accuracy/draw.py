"""A job drawn from a seed, and the changes that are then really made to it."""

import math
import random
from dataclasses import dataclass, replace

from tests.accuracy.truth import RELIEFS, UNCHANGED
from tests.testbed.scenarios import ANY, MEGABYTE, Scenario

FRAMEWORKS = {"ddp": 7, "by-hand": 4, "fsdp": 3, "numpy": 6}
STORAGE = {None: 2, "disk": 2, "remote-storage": 2, "preprocessing": 2, "checkpoint": 2}
SECONDS_A_MULTIPLY = 0.1 / (512**2 * 1024)  # Roughly, for sizing only.
SAVE_EVERY = 4


@dataclass(frozen=True)
class Drawn:
    scenario: Scenario
    storage: str | None
    stages: dict  # By what-if: changes to the job, and a scenario with the caps.


def draw(seed):
    chance = random.Random(seed)

    def weighted(choices):
        return chance.choices(list(choices), list(choices.values()))[0]

    def between(low, high):
        return math.exp(chance.uniform(math.log(low), math.log(high)))

    sync, storage = weighted(FRAMEWORKS), weighted(STORAGE)
    width, compute = chance.choice([256, 384, 512, 640]), between(0.03, 0.08)
    stem = chance.choice([0, 0, 6])
    batch = 2 * round(compute / (1 + stem / 6) / SECONDS_A_MULTIPLY / width**2 / 2)
    job = {"sync": sync, "width": width, "batch": batch, "stem_passes": stem}
    if chance.random() < 0.15:
        job |= {"slow_rank": chance.choice([1, "rotating"]), "slow_passes": 6}
    gradients, wire, io = 16 * width**2, compute * between(0.1, 6), compute * between(0.25, 8)
    caps = {"link_megabits": gradients * (1.5 if sync == "fsdp" else 1) * 8e-6 / wire}
    faster_io = {}
    if storage not in (None, "checkpoint") and sync != "numpy":
        job["workers"] = chance.choice([0, 1])
    if storage == "disk":
        job["disk_bytes"], caps["disk_bytes_per_second"] = MEGABYTE, MEGABYTE / io
    elif storage == "checkpoint":
        job["checkpoint_every"] = SAVE_EVERY
        caps["disk_bytes_per_second"] = gradients / (1 + (sync == "fsdp")) / (SAVE_EVERY * io)
    elif storage == "remote-storage":
        job["store_bytes"] = gradients // 2
        caps["store_megabits"] = 2 * job["store_bytes"] * 8e-6 / io  # It serves both hosts.
    elif storage == "preprocessing":
        job["preprocess_seconds"], faster_io = io, {"preprocess_seconds": io / 2}

    def steps(seconds, least):
        loading = io * bool(storage)
        step = max(compute + wire, loading) if job.get("workers") else compute + wire + loading
        wanted = seconds / step
        return 3 + SAVE_EVERY * max(math.ceil(wanted / SAVE_EVERY), least)

    scenario = Scenario(
        f"seed-{seed}", ANY, ANY, job | {"steps": steps(7, 4) - 2}, torchrun=False, **caps
    )

    def stage(changes=(), doubled=()):
        twice = {name: 2 * caps[name] for name in doubled if name in caps}
        return {"steps": steps(1.2, 1), **dict(changes)}, replace(scenario, **twice)

    stages = {
        RELIEFS["network"]: stage(doubled=["link_megabits"]),
        RELIEFS["compute"]: stage({"batch": batch // 2}),
        UNCHANGED: stage(),
    }
    if storage:
        stages[RELIEFS["io"]] = stage(faster_io, ["disk_bytes_per_second", "store_megabits"])
    if "slow_rank" in job:
        stages["stragglers=none"] = stage({"slow_passes": 0})
    elif sync == "by-hand":
        stages["gradients=0.5x"] = stage({"half_gradients": True})
    elif sync == "ddp" and storage != "checkpoint":
        stages["accumulate=2"] = stage({"accumulate": 2, "steps": 9})
    return Drawn(scenario, storage, stages)
