"""Reads from a job's command line which launcher it uses, and with what options."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from string import Template

LAUNCHERS = {
    **{name: name for name in ("accelerate", "deepspeed", "horovodrun", "srun", "torchrun")},
    **dict.fromkeys(("mpirun", "mpiexec", "mpiexec.hydra", "mpirun.openmpi", "orterun"), "mpirun"),
    **dict.fromkeys(("torch.distributed.run", "torch.distributed.launch"), "torchrun"),
    **dict.fromkeys(("accelerate-launch", "accelerate.commands.launch"), "accelerate"),
}
MAX_ARGUMENTS = 1000  # A launcher's options come early, and a shell pattern can expand without end.


@dataclass(frozen=True)
class LaunchCommand:
    """A job's command line, split into its launcher, that one's options, and the script."""

    launcher: str | None
    options: Sequence[str]  # From the launcher to the script.
    script: str  # The name of the first Python file, less its suffix, or nothing.
    variables: Mapping[str, str]  # The environment, with what `env` would add to it.

    @classmethod
    def read(cls, command: Sequence[str], environment: Mapping[str, str]) -> "LaunchCommand":
        """Parses a command, and also the line inside any `sh -c`."""
        arguments: list[str] = []
        for before, argument in pairwise(["", *command[:MAX_ARGUMENTS]]):
            if re.fullmatch(r"-\w*c", before) and re.search(
                r"sh$", arguments[-2] if arguments[1:] else ""
            ):
                line = Template(argument).safe_substitute(environment)
                arguments += [each.strip("'\";") for each in line.split()]
            else:
                arguments.append(argument)
        end = next(
            (n for n, argument in enumerate(arguments) if argument.endswith(".py")), len(arguments)
        )
        script, arguments = (
            os.path.basename("".join(arguments[end : end + 1])[:-3]),
            arguments[:end],
        )
        start = next(
            (n for n in range(len(arguments)) if _is_launcher(arguments, n)), len(arguments)
        )
        pairs = (
            argument.split("=", 1)
            for argument in arguments[:start]
            if re.match(r"[A-Z_]+=", argument)
        )
        launcher = LAUNCHERS[os.path.basename(arguments[start])] if arguments[start:] else None
        return cls(launcher, arguments[start + 1 :], script, {**environment, **dict(pairs)})

    def option(self, *names: str) -> str | None:
        """Returns the value of the last of these options. A dash and an underscore are the same."""
        for argument, following in reversed([*pairwise([*self.options, ""])]):
            name, has_value, value = argument.partition("=")
            if name.replace("_", "-") in names:
                return value if has_value else following
        return None


def _is_launcher(arguments: Sequence[str], index: int) -> bool:
    """Tells a launcher from an option's value, such as that of `--strategy deepspeed`."""
    launcher = LAUNCHERS.get(os.path.basename(arguments[index]))
    is_value = index > 0 and re.match(r"--\w[^=]*$", arguments[index - 1])
    return launcher == "torchrun" or bool(launcher and not is_value)
