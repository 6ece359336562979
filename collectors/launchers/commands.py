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
MOST_WORDS = 1000  # A launcher's options come early, and a shell pattern can expand without end.


@dataclass(frozen=True)
class Command:
    launcher: str | None
    options: Sequence[str]  # From the launcher to the script.
    script: str  # The name of the first Python file, less its suffix, or nothing.
    variables: Mapping[str, str]  # The environment, with what `env` would add to it.

    @classmethod
    def read(cls, command: Sequence[str], environment: Mapping[str, str]) -> "Command":
        """It also looks into the line of `sh -c`."""
        words: list[str] = []
        for before, word in pairwise(["", *command[:MOST_WORDS]]):
            if re.fullmatch(r"-\w*c", before) and re.search(r"sh$", words[-2] if words[1:] else ""):
                line = Template(word).safe_substitute(environment)
                words += [each.strip("'\";") for each in line.split()]
            else:
                words.append(word)
        end = next((n for n, word in enumerate(words) if word.endswith(".py")), len(words))
        script, words = os.path.basename("".join(words[end : end + 1])[:-3]), words[:end]
        start = next((n for n in range(len(words)) if _is_launcher(words, n)), len(words))
        pairs = (word.split("=", 1) for word in words[:start] if re.match(r"[A-Z_]+=", word))
        launcher = LAUNCHERS[os.path.basename(words[start])] if words[start:] else None
        return cls(launcher, words[start + 1 :], script, {**environment, **dict(pairs)})

    def option(self, *names: str) -> str | None:
        """The last of these that is given. A dash and an underscore are the same."""
        for word, following in reversed([*pairwise([*self.options, ""])]):
            name, has_value, value = word.partition("=")
            if name.replace("_", "-") in names:
                return value if has_value else following
        return None


def _is_launcher(words: Sequence[str], index: int) -> bool:
    """Not the `deepspeed` of `--strategy deepspeed`."""
    launcher = LAUNCHERS.get(os.path.basename(words[index]))
    is_value = index > 0 and re.match(r"--\w[^=]*$", words[index - 1])
    return launcher == "torchrun" or bool(launcher and not is_value)
