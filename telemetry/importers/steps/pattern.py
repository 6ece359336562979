"""Lines that match the user's regular expression, whose groups are named as columns are."""

import re

from telemetry.importers.context import Context
from telemetry.importers.reader import ASKED_FOR, LONGEST_PREFIX
from telemetry.importers.steps.columns import Columns


class Pattern(Columns):
    name = "pattern"
    sign = "\n"
    priority = ASKED_FOR

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._pattern = re.compile(context.pattern or "")
        self.objection = "no line matches --pattern"

    def read(self, block: str) -> None:
        for found in filter(None, map(self._pattern.search, block.split("\n"))):
            self.objection = (
                "lines match --pattern, but tell no time. Add a group called timestamp, seconds, "
                "ms or elapsed"
            )
            before = found.string[: found.start()][:LONGEST_PREFIX]
            if self.log.at is None and not self.clock.read(before):
                self.anchor(block, block.find(found.string), self.log)
            self.add(found.groupdict(), before)
