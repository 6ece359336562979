"""OpenSeq2Seq, by itself or under Horovod.

*** Global step 100: ***     Train loss: 7.7810
time per step = 0:00:1.778
"""

from telemetry.importers.context import Context
from telemetry.importers.reader import NUMBER, Match, StepReader, fact, on


class OpenSeq2Seq(StepReader):
    name = "OpenSeq2Seq"
    signature = "time per step = "

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._step: tuple[Match, float | None] | None = None
        self._settings: dict[str, int] = {}
        self._ranks = 0

    @on(r"lobal step (\d+):")
    def _names_step(self, found: Match) -> None:
        self._step = found, None

    @on(rf"Train loss: ({NUMBER})")
    @on(rf" loss(?: =|:) ({NUMBER}) ?(?:\|[^\n,]{{0,60}})?, time per", ", time per step")
    def _loss(self, found: Match) -> None:
        if self._step:
            self._step = self._step[0], float(found[1])

    @on(r"time per step = (\d+):(\d\d):(\d+\.\d{3})")
    def _timed(self, found: Match) -> None:
        if self._step is None:
            raise ValueError(found[0])
        (named, loss), self._step = self._step, None
        seconds = int(found[1]) * 3600 + int(found[2]) * 60 + float(found[3])
        step, log = int(named[1]), self.log
        if log.current_step is not None:
            is_new = self.step(named, step, seconds=seconds)
        else:
            # The first figure is the time since start-up, divided as if it held a whole interval.
            since_last = seconds * self._settings.get("print_loss_steps", 1)
            if not (time := self.time(named)):
                self.anchor(named.string, named.start(), log, less=since_last)
            else:
                log.clock = self.clock.kind
            is_new = log.step(step, time, seconds, since_last=since_last, steps=1)
        if is_new and loss is not None:
            log.value("Train loss", loss)

    @on(r"\*\*\* (?:Starting training from scratch|Restor\w+ (?:checkpoint|from))")
    def _starts(self, found: Match) -> None:
        self.log.start(self.time(found))

    @on(rf"\*\*\* +((?:Validation|Eval) [\w -]{{1,30}}): +({NUMBER})")
    def _result(self, found: Match) -> None:
        self.log.value(found[1], float(found[2]))

    @fact(
        r"'(batch_size_per_gpu|max_steps|num_gpus|iter_size|print_loss_steps)': (\d+)", "_per_gpu'"
    )
    def _setting(self, found: Match) -> None:
        self._settings.setdefault(found[1], int(found[2]))  # Evaluation's come second.
        self._state_facts()

    @fact(r"Building graph in Horovod rank: (\d+)")
    def _rank(self, found: Match) -> None:
        self._ranks = max(self._ranks, int(found[1]) + 1)
        self._state_facts()

    @fact(r"Total trainable parameters: (\d+)")
    def _parameters(self, found: Match) -> None:
        self.facts["parameters"] = int(found[1])
        self._state_facts()

    def _state_facts(self) -> None:
        settings = self._settings
        gpus = self._ranks and max(self._ranks, self.context.facts.get("gpus", 0))
        if gpus:
            self.facts["strategy"] = "all-reduce"
        if gpus := gpus or settings.get("num_gpus", 0):
            self.facts["gpus"] = gpus
            if batch := settings.get("batch_size_per_gpu"):
                self.facts["samples_per_step"] = batch * gpus * settings.get("iter_size", 1)
        if "max_steps" in settings:
            self.facts["planned_steps"] = settings["max_steps"]
