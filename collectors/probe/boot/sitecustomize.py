"""Loads the probe into each Python that the job starts, then hands over to the job's own hook.

`telemetry run` or Slurm's task prolog puts this folder first on PYTHONPATH. It must import on any
Python, 2.7 included.
"""

import os
import sys

_PRIVATE_NAME = "_cluster_telemetry_probe"
_VARIABLES = ("TELEMETRY_RUN_SPOOL", "PYTHON_TELEMETRY_TICKET")
_JOB_VARIABLE = "TELEMETRY_JOB_SPOOL"  # Set by the task prolog, and not at the user's wish.
_FOLDER = os.path.dirname(os.path.abspath(__file__))


def _load_probe():
    # type: () -> None
    # What `importlib.util` offers. Importing that would cost each Python several milliseconds.
    frozen = sys.modules["_frozen_importlib"], sys.modules["_frozen_importlib_external"]
    package = os.path.join(os.path.dirname(_FOLDER), "__init__.py")
    spec = frozen[1].spec_from_file_location(_PRIVATE_NAME, package)
    sys.modules[_PRIVATE_NAME] = probe = frozen[0].module_from_spec(spec)
    spec.loader.exec_module(probe)
    spool = __import__(_PRIVATE_NAME + ".spool_lookup").spool_lookup.find_spool()
    if spool:
        probe.install(spool)


def _restore_working_folder():
    # type: () -> None
    """Keeps the meaning of a script's `$PYTHONPATH:/src`, where the task prolog found none set.

    That would have had an empty entry, which is the working folder.
    """
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    has_own = not all(entry.endswith("/probe/boot") for entry in entries)
    stands_for_empty = os.environ.get("TELEMETRY_JOB_HAD_NO_PATH")
    if has_own and stands_for_empty in sys.path:
        try:
            sys.path[sys.path.index(stands_for_empty)] = os.getcwd()
        except OSError:  # It has been removed.
            return


def _hand_over():
    # type: () -> None
    """Imports the job's own sitecustomize, as Python runs only the first that it finds."""
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _FOLDER]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if str(error).replace("'", "") != "No module named sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


_is_asked_for = any(map(os.environ.get, _VARIABLES))
if sys.version_info >= (3, 9) and (_is_asked_for or os.environ.get(_JOB_VARIABLE)):
    try:
        if _PRIVATE_NAME not in sys.modules:
            _load_probe()
    except Exception as error:
        sys.modules.pop(_PRIVATE_NAME, None)
        if _is_asked_for:
            sys.stderr.write(
                "telemetry: steps are not recorded, as the probe failed: %r\n" % (error,)
            )
_restore_working_folder()
_hand_over()
