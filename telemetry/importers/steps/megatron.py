"""Megatron-LM, Megatron-DeepSpeed and GPT-NeoX.

iteration  2/  500 | consumed samples: 160 | elapsed time per iteration (ms): 7734.4 | lm loss: ...
"""

import re

from telemetry.importers.context import Context
from telemetry.importers.general.durations import DURATIONS
from telemetry.importers.general.reading import TOTAL, Row
from telemetry.importers.general.text_lines import TextLines
from telemetry.importers.reader import NUMBER, TRAINER, Match, fact, on

SPLITS = ("tensor_model_parallel_size", "pipeline_model_parallel_size", "model_parallel_size")
SPLITS_TOO = ("expert_model_parallel_size", "context_parallel_size", "pipe_parallel_size")
UNSPLIT = ("0", "1", "None")
SHARDS = ("use_megatron_fsdp", "use_custom_fsdp", "use_torch_fsdp2")
OTHERS = ("global_batch_size", "seq_length", "zero_stage", "grad_reduce_in_bf16")
SETTINGS = "|".join((*SPLITS, *SPLITS_TOO, *SHARDS, *OTHERS, "accumulate_allreduce_grads_in_fp32"))


class Megatron(TextLines):
    name = "Megatron"
    signature = "elapsed time per iteration"
    record = r"iteration +\d+/ *\d+ \|"
    timed_by = DURATIONS
    priority = TRAINER

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._settings: dict[str, str] = {}
        self._parameters: dict[str, int] = {}

    def on_record(self, row: Row, step: int, time: float | None) -> None:
        self.facts["planned_steps"] = int(row["iteration" + TOTAL])

    @on(r" validation (?:loss|results) at iteration (\d+)([^\n]{1,2000})")
    def _validated(self, found: Match) -> None:
        for name, value in re.findall(rf"\| ([\w -]{{1,40}}) value: ({NUMBER})", found[2]):
            self.log.value(f"validation {name}", float(value), int(found[1]))

    @on(r"save-checkpoint[ .]*: \([\d.]+, ([\d.]+)\)")
    def _saved(self, found: Match) -> None:
        self.log.pause("checkpoint", float(found[1]) / 1000, is_inside=False)

    @on(r"time \(ms\) \| save.checkpoint: ([\d.]+)")
    def _saved_with_timer_running(self, found: Match) -> None:
        self.log.pause("checkpoint", float(found[1]) / 1000)

    @on(r" evaluate \.+: \([\d.]+, ([\d.]+)\)")
    def _evaluated(self, found: Match) -> None:
        self.log.pause("evaluation", float(found[1]) / 1000, is_inside=False)

    @on(r"using world size: (\d+)")
    def _starts(self, found: Match) -> None:
        self.log.start(self.time(found))
        self._parameters.clear()
        self.facts["gpus"] = int(found[1])

    @fact(r"  global_num_gpus \.+ (\d+)")
    def _gpus(self, found: Match) -> None:
        self.facts["gpus"] = int(found[1])

    @fact(r"number of parameters on [^\n]{0,40}model parallel rank ([^:\n]{1,20}): (\d+)")
    def _part(self, found: Match) -> None:
        self._parameters[found[1]] = int(found[2])
        parts = 1
        for name in SPLITS[:2]:
            parts *= int(self._settings.get(name, "1"))
        if len(self._parameters) >= parts:  # Or else the other parts are in other nodes' logs.
            self.facts["parameters"] = sum(self._parameters.values())

    @fact(rf"  ({SETTINGS}) \.{{3,}} (\w+)", " ........")
    def _setting(self, found: Match) -> None:
        settings = self._settings
        settings[found[1]] = found[2]
        is_split = any(settings.get(name, "1") not in UNSPLIT for name in SPLITS + SPLITS_TOO)
        is_sharded = settings.get("zero_stage") == "3" or "True" in map(settings.get, SHARDS)
        self.facts["strategy"] = "model" if is_split else "sharded" if is_sharded else "all-reduce"
        if settings.get("accumulate_allreduce_grads_in_fp32") == "True":
            self.facts["gradient_bits"] = 32
        elif settings.get("grad_reduce_in_bf16") == "True":
            self.facts["gradient_bits"] = 16
        if "zero_stage" in settings:  # Then DeepSpeed does the exchange, by its own settings.
            self.facts.pop("gradient_bits", None)
        if (batch := settings.get("global_batch_size", "")).isdecimal():
            self.facts["samples_per_step"] = int(batch)
            if (length := settings.get("seq_length", "")).isdecimal():
                self.facts["tokens_per_step"] = int(batch) * int(length)
