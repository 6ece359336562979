"""What runs inside the job: standard library only, Python 3.9 up, loaded by path.

It never takes DDP's comm hook or raises into the job. Only `--profile` makes it synchronize a GPU.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .spool_lookup import LateSpool
    from .timeline import Timeline

SPOOL_VARIABLE = "TELEMETRY_RUN_SPOOL"
RAY_TRAIN_RUNNER = "ray.train.v2._internal.execution.worker_group.thread_runner"


def install(spool: str | LateSpool) -> None:
    """Hooks frameworks as they are imported. Every Python of a job runs it, so it loads little."""
    from .exits import watch_exit
    from .imports import after_import
    from .lazy_timeline import TimelineLoader

    loader = TimelineLoader(sys.modules[__name__], spool)

    def hook_pytorch(torch: object, timeline: Timeline) -> None:
        from .pytorch import PyTorchHooks

        PyTorchHooks(torch, timeline).install()

    def hook_hugging_face(module: object, timeline: Timeline) -> None:
        from .trainers.huggingface import HuggingFaceHooks

        HuggingFaceHooks(timeline).install(module)

    def hook_lightning(package: object, timeline: Timeline) -> None:
        from .trainers.lightning import LightningHooks

        LightningHooks(timeline).install(package)

    def hook_keras(keras: object, timeline: Timeline) -> None:
        from .trainers.keras import KerasHooks

        KerasHooks(timeline).install(keras)

    def hook_jax(jax: object, timeline: Timeline) -> None:
        from .jax_loops.hooks import install_jax_hooks

        install_jax_hooks(jax, timeline)

    def hook_iterators(library: str) -> Callable[[object, Timeline], None]:
        def hook(module: object, timeline: Timeline) -> None:
            from .iterators import IteratorHooks

            getattr(IteratorHooks(timeline), f"hook_{library}")(module)

        return hook

    def hook_ray_driver(module: object) -> None:
        from .ray_jobs import hook_driver

        hook_driver(module)

    def hook_ray_train(module: object, timeline: Timeline) -> None:
        from .ray_jobs import hook_training_thread

        hook_training_thread(module, timeline)

    watch_exit(loader.current_spool)
    after_import("torch", loader.with_timeline(hook_pytorch))
    after_import("nvidia.dali.plugin.pytorch", loader.with_timeline(hook_iterators("dali")))
    after_import("grain", loader.with_timeline(hook_iterators("grain")))
    after_import("ray.data.iterator", loader.with_timeline(hook_iterators("ray")))
    after_import("ray._private.worker", hook_ray_driver)
    after_import(RAY_TRAIN_RUNNER, loader.with_timeline(hook_ray_train))
    after_import("datasets", loader.with_timeline(hook_iterators("datasets")))
    after_import("transformers.trainer", loader.with_timeline(hook_hugging_face))
    after_import("lightning.pytorch", loader.with_timeline(hook_lightning))
    after_import("pytorch_lightning", loader.with_timeline(hook_lightning))
    after_import("keras", loader.with_timeline(hook_keras))
    after_import("jax", loader.with_timeline(hook_jax))
