"""Reads and extends the options of pyxis, which gives `srun` its `--container-image`."""

from collections.abc import Mapping, Sequence

VALUED = tuple(
    f"container-{name}" for name in ("env", "image", "mounts", "name", "save", "workdir")
)
SWITCHES = ("entrypoint", "mount-home", "remap-root")
BARE = (
    *(f"{prefix}container-{name}" for prefix in ("", "no-") for name in SWITCHES),
    *(f"container-{name}" for name in ("cache", "entrypoint-log", "readonly", "writable")),
)
MOUNTS = "--container-mounts"


def _from_variables(name: str, environment: Mapping[str, str]) -> str:
    """Returns an option's value where the command line has none.

    Slurm hands down those of `salloc`, `sbatch` and `#SBATCH` in variables of its own.
    """
    inherited = f"_SLURM_SPANK_OPTION_pyxis_container_{name}"
    variables = (inherited, f"SLURM_SPANK_{inherited}", f"PYXIS_CONTAINER_{name.upper()}")
    return next(filter(None, map(environment.get, variables)), "")


def starts_container(options: Sequence[str], environment: Mapping[str, str]) -> bool:
    """Tells whether an srun with these options runs its tasks in an enroot container."""
    given = {option.partition("=")[0] for option in options}
    return any(
        f"--container-{name}" in given or _from_variables(name, environment)
        for name in ("image", "name")
    )


def with_mounts(
    options: Sequence[str], environment: Mapping[str, str], mounts: Sequence[str]
) -> list[str]:
    """Returns the options with `mounts` after the user's own.

    They go into one value, as only the last `--container-mounts` reaches the nodes.
    """
    changed = list(options)
    for index in reversed(range(len(changed))):
        if changed[index].startswith(f"{MOUNTS}=") or (index and changed[index - 1] == MOUNTS):
            changed[index] = ",".join([changed[index], *mounts])
            return changed
    values = filter(None, [_from_variables("mounts", environment), *mounts])
    return [f"{MOUNTS}={','.join(values)}", *changed]
