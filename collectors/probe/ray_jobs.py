"""Follows a Ray job to its workers, which are children of a raylet and not of the driver."""

from __future__ import annotations

import copy
import os
from _thread import get_ident
from typing import TYPE_CHECKING, Any, Callable

from .faults import log_error, raise_if_from_signal_handler, warn
from .location import AT_FIRST_STEP, CONTEXT_VARIABLE, PROFILE_VARIABLE
from .run_context import RunContext
from .transparency import drop_own_frame, make_transparent

if TYPE_CHECKING:
    from .timeline import Timeline

BOOT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot")
# Ray fills this in on the worker's node. With braces, an unset one would become an empty entry,
# which means the working directory.
RAYLETS_PATH = "$PYTHONPATH"


def with_probe(runtime_env: Any, context: RunContext) -> Any:
    """Returns a copy of a job's runtime environment, whose workers load the probe."""
    changed = copy.copy(runtime_env) if runtime_env else {}
    variables = dict(changed.get("env_vars") or {})
    paths = (BOOT, variables.get("PYTHONPATH", RAYLETS_PATH))
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    # Most workers never train, and a detached actor would keep the run going for ever.
    variables[CONTEXT_VARIABLE] = context._replace(location=AT_FIRST_STEP).encoded()
    if steps := os.environ.get(PROFILE_VARIABLE):
        variables[PROFILE_VARIABLE] = steps
    changed["env_vars"] = variables
    return changed


def hook_driver(worker_module: Any) -> None:
    """Adds the probe to the job's settings as `ray.init` connects to a running cluster.

    By then Ray has merged them with those of `ray job submit`, where ours could have clashed.
    """
    original = worker_module.connect

    def connect(*arguments: Any, **keywords: Any) -> Any:
        try:
            _change_job(arguments[0], keywords.get("job_config"))
        except Exception as error:
            raise_if_from_signal_handler(error)
            log_error(error)
            warn(f"the steps of Ray's workers are not recorded, as the probe failed: {error!r}")
        try:
            return original(*arguments, **keywords)
        except BaseException as error:
            drop_own_frame(error)
            raise

    worker_module.connect = make_transparent(connect, original)


def _change_job(node: Any, job_config: Any) -> None:
    context = RunContext.from_environment()
    # A worker has no settings, and a cluster that the driver starts has its environment already.
    if context and job_config is not None and not node.all_processes:
        job_config.set_runtime_env(with_probe(job_config.runtime_env, context))


def hook_training_thread(runner_module: Any, timeline: Timeline) -> None:
    """Writes a worker's last steps as its training function ends, since Ray Train then kills it."""
    original = runner_module.ThreadRunner.run

    def run(runner: Any, target: Callable[[], Any]) -> Any:
        def train() -> Any:
            timeline.thread = get_ident()
            try:
                return target()
            except BaseException as error:
                drop_own_frame(error)
                raise
            finally:
                timeline.finish()

        return original(runner, make_transparent(train, target))

    runner_module.ThreadRunner.run = make_transparent(run, original)
