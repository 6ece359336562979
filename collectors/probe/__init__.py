"""What runs inside the job: standard library only, Python 3.9 up, loaded by path.

It never synchronizes a GPU, never takes DDP's comm hook and never raises into the job.
"""

from __future__ import annotations

import os
from collections.abc import Callable

from .imports import after_import
from .timeline import Timeline

SPOOL_VARIABLE = "TELEMETRY_RUN_SPOOL"

timeline: Timeline | None = None  # `telemetry.step` and `telemetry.phase` look for this name.


def install(spool: str) -> None:
    """Costs little until the first step: launchers and loader workers load the probe too."""
    global timeline
    timeline = installed = Timeline(spool)
    os.register_at_fork(after_in_child=installed.reset)

    def hook_pytorch(torch: object) -> None:
        from .pytorch import PyTorchHooks

        PyTorchHooks(torch, installed).install()

    def hook_hugging_face(module: object) -> None:
        from .trainers.huggingface import HuggingFaceHooks

        HuggingFaceHooks(installed).install(module)

    def hook_lightning(package: object) -> None:
        from .trainers.lightning import LightningHooks

        LightningHooks(installed).install(package)

    def hook_keras(keras: object) -> None:
        from .trainers.keras import KerasHooks

        KerasHooks(installed).install(keras)

    def hook_iterators(library: str) -> Callable[[object], None]:
        def hook(module: object) -> None:
            from .iterators import IteratorHooks

            getattr(IteratorHooks(installed), f"hook_{library}")(module)

        return hook

    after_import("torch", hook_pytorch)
    after_import("nvidia.dali.plugin.pytorch", hook_iterators("dali"))
    after_import("grain", hook_iterators("grain"))
    after_import("ray.data.iterator", hook_iterators("ray"))
    after_import("datasets", hook_iterators("datasets"))
    after_import("transformers.trainer", hook_hugging_face)
    after_import("lightning.pytorch", hook_lightning)
    after_import("pytorch_lightning", hook_lightning)
    after_import("keras", hook_keras)
