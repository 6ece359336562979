"""The base of the readers whose records are rows with named fields."""

from telemetry.importers.context import Context
from telemetry.importers.general.durations import Setting
from telemetry.importers.general.reading import Reading
from telemetry.importers.general.rows import StepRows
from telemetry.importers.general.sample import name_given_to
from telemetry.importers.log import MIN_RECORDS_OF_CURVES
from telemetry.importers.reader import GENERIC, StepReader
from telemetry.importers.steps.columns import role_of

CLOCKS = {"seconds", "interval", "epoch_time", "elapsed", "time", "timestamp", "rate"}


class TableReader(StepReader):
    priority = GENERIC

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.log.weight = 16.0  # Its fields have names, where other readers of its lines guess.
        self.rows = StepRows(context, self.log, Setting())
        self.rows.accepts = self._accepts
        self.torn = 0

    def _accepts(self, reading: Reading) -> bool:
        if reading.step is None and reading.seconds is None:
            self.refusal_reason = (
                "it has no field called step. Say which one that is, as in --columns step=it"
            )
        elif not (reading.is_timed or self.context.arrival):
            self.refusal_reason = (
                "it has no column called timestamp, step_time or elapsed. Say which one that is, "
                "as in --columns step=it,step_time=dt"
            )
            return reading.has_curves and self.rows.seen >= MIN_RECORDS_OF_CURVES
        return bool(reading.step or reading.seconds)

    def roles(self, fields: tuple[str, ...]) -> set[str]:
        """Returns the roles that these fields' names suggest."""
        found = (role_of(name_given_to(name, self.rows.named) or name) for name in fields)
        return {role.name for role in found if role}

    def end_block(self) -> None:
        self.rows.end_block()
        self.damaged = self.torn + self.rows.damaged

    def finish(self) -> None:
        self.rows.finish()
        self.end_block()
        self.question = self.rows.question
        if cell := self.rows.unreadable_time:
            self.refusal_reason = f"{cell!r} is not a time that can be read"

    @property
    def has_records(self) -> bool:
        return self.rows.seen > 0 and not self.rows.is_useless
