"""The learning-rate schedule in the settings that a trainer prints as it starts.

 'lr_policy': <function transformer_policy at 0x7f1c>,     OpenSeq2Seq
  lr_decay_style .................... cosine               Megatron, GPT-NeoX
lr_scheduler_type=linear,                                  Hugging Face
lr_policy: "multistep"                                     Caffe
  scheduler_name .................... WarmupDecayLR        DeepSpeed
"""

import re
from collections import defaultdict
from collections.abc import Callable
from math import isfinite
from typing import Any

from collectors.probe.faults import suppress
from telemetry.importers.context import Context
from telemetry.importers.reader import Match, Reader, fact

SCHEDULE_KEY = "lr_schedule"  # In `Context.facts`: the fields of `Schedule`.
MAX_CUTS = 100
# Every setting's line has one of these, so a block of steps costs only this many searches.
SIGNS = ("lr_", " ...", ",\n", "base_lr: ", "gamma: ", "max_iter: ", "stepvalue: ")
VALUE = r"([\w+-]+(?:\.\d[\w+-]*)?)"
QUOTED_PAIR = re.compile(rf"['\"](\w+)['\"]: ['\"]?{VALUE}")
HUGGING_FACE_PAIR = r"(learning_rate|lr_scheduler_type|warmup_steps|warmup_ratio)=([^,\n)]{1,60})"
MEGATRON_KEYS = (
    r"lr|min_lr|lr_decay_\w+|lr_warmup_\w+|warmup|train_iters|train_samples|global_batch_size"
    r"|rampup_batch_size"
)
# By the start of a schedule's name, in lower case and with letters only.
DECAYS = {
    "none": ("constant", "fixed", "warmuplr"),
    "cyclic": ("cosinewithrestarts", "onecycle"),
    "cosine": ("cosine", "warmupcosine"),
    "linear": ("linear", "warmupdecay"),
    "inverse-square-root": ("inversesq", "transformerpolicy"),
    "exponential": ("exp",),
    "steps": ("step", "multistep", "piecewise"),
}

Fields = dict[str, Any]


class PrintedSettings(dict[str, str]):
    """One trainer's settings, as they were printed."""

    def number(self, *names: str) -> float | None:
        """Returns the first of these settings that is a number above zero."""
        for name in names:
            with suppress(KeyError, ValueError):
                if isfinite(value := float(self[name])) and 0 < value < 1e15:
                    return value
        return None

    def steps(self, *names: str) -> int | None:
        return round(self.number(*names) or 0) or None


def _named(name: str, **fields: Any) -> Fields:
    letters = re.sub("[^a-z]", "", name.lower())
    decay = next((decay for decay, starts in DECAYS.items() if letters.startswith(starts)), "other")
    return {"name": name[:60], "decay": decay, **fields}


def _openseq2seq(settings: PrintedSettings) -> Fields:
    name, rate = settings["lr_policy"], settings.number("learning_rate")
    found = _named(name, peak=rate, warmup_steps=settings.steps("warmup_steps"))
    if name == "transformer_policy":
        width, warmup = settings.number("d_model"), found["warmup_steps"]
        scale = settings.number("coefficient") or 1.0
        found["peak"] = rate and width and warmup and rate * scale * (width * warmup) ** -0.5
        if (cap := settings.number("max_lr")) and cap < (found["peak"] or 0):
            found |= {"peak": cap, "decay": "other", "is_warmup_linear": False}
    elif name == "poly_decay" and not settings.number("begin_decay_at"):
        found["decay"] = "linear" if settings.number("power") in (None, 1) else "other"
        found |= {"floor": settings.number("min_lr"), "end_step": settings.steps("decay_steps")}
    return found


def _megatron(settings: PrintedSettings) -> Fields:
    batch = settings.number("global_batch_size")
    if settings.get("rampup_batch_size", "None") != "None":
        batch = None  # Samples then do not convert to steps.

    def steps(kind: str) -> int | None:
        samples = settings.number(f"{kind}_samples")
        by_samples = round(samples / batch) if samples and batch else None
        return settings.steps(f"{kind}_iters") or by_samples

    is_by_tokens = settings.number("lr_decay_tokens", "lr_warmup_tokens")
    end = None if is_by_tokens else steps("lr_decay") or steps("train")
    share = settings.number("lr_warmup_fraction", "warmup")
    warmup = round(share * end) if share and end else steps("lr_warmup")
    is_unstated = is_by_tokens or (not warmup and settings.number("lr_warmup_samples"))
    return _named(
        settings["lr_decay_style"],
        peak=settings.number("lr"),
        floor=settings.number("min_lr"),
        warmup_steps=warmup or (None if is_unstated else 0),
        is_warmup_linear=not settings.number("lr_warmup_init"),
        end_step=end,
    )


def _hugging_face(settings: PrintedSettings) -> Fields:
    name = re.findall(r"\w+", settings["lr_scheduler_type"])[-1].lower()
    warmup = settings.number("warmup_steps", "warmup_ratio") if name != "constant" else None
    found = _named(name, peak=settings.number("learning_rate"))
    if "min_lr" in name:  # Its floor is among other arguments.
        found["decay"] = "other"
    if warmup and warmup < 1:
        return found | {"warmup_share": warmup}
    return found | {"warmup_steps": round(warmup or 0)}


def _caffe(settings: PrintedSettings) -> Fields:
    found = _named(
        settings["lr_policy"],
        peak=settings.number("base_lr"),
        warmup_steps=settings.steps("rampup_interval") or 0,
        is_warmup_linear=False,
        end_step=settings.steps("max_iter"),
    )
    if found["name"] == "poly" and settings.number("power") == 1:
        found["decay"] = "linear"
    elif found["decay"] == "steps":
        found["cut_factor"] = settings.number("gamma")
        if found["name"] == "step":
            found["cut_every_steps"] = settings.steps("stepsize")
        else:
            found["cut_steps"] = list(map(int, settings.get("stepvalue", "").split()))
    return found


def _deepspeed(settings: PrintedSettings) -> Fields:
    name = settings["scheduler_name"]
    peak = settings.number("warmup_max_lr", "cycle_max_lr", "lr")
    floor = settings.number("warmup_min_lr")
    if name == "WarmupCosineLR":
        floor = peak and peak * (settings.number("cos_min_ratio") or 0.0)
    return _named(
        name,
        peak=peak,
        floor=floor or None,
        warmup_steps=settings.steps("warmup_num_steps"),
        is_warmup_linear=False,  # It is logarithmic by default.
        end_step=settings.steps("total_num_steps"),
    )


# By the setting that names the schedule. The first that a log has is the one that is in force.
TRAINERS: dict[str, tuple[str, Callable[[PrintedSettings], Fields]]] = {
    "megatron": ("lr_decay_style", _megatron),
    "deepspeed": ("scheduler_name", _deepspeed),
    "hugging-face": ("lr_scheduler_type", _hugging_face),
    "openseq2seq": ("lr_policy", _openseq2seq),
    "caffe": ("lr_policy", _caffe),
}


class Schedules(Reader):
    name = "schedules"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._settings: dict[str, PrintedSettings] = defaultdict(PrintedSettings)
        self._is_in_parameters = False  # OpenSeq2Seq's, which go on over several lines.

    def read(self, block: str) -> None:
        if self._is_in_parameters:
            self._take_parameters(block)
        if any(sign in block for sign in SIGNS):
            self.apply(self.rules, block)
        for trainer, (key, parse) in TRAINERS.items():
            if self._settings[trainer].get(key, "None") != "None":
                with suppress(ValueError, IndexError):
                    self.context.facts[SCHEDULE_KEY] = parse(self._settings[trainer])
                return

    @fact(r"'lr_policy': <function (\w+)")
    def _policy(self, found: Match) -> None:
        self._settings["openseq2seq"] = PrintedSettings(lr_policy=found[1])

    @fact(r"'lr_policy_params': \{")
    def _parameters(self, found: Match) -> None:
        self._take_parameters(found.string[found.end() : found.end() + 2000])

    def _take_parameters(self, text: str) -> None:
        inside, end, _ = text[:2000].partition("}")
        self._settings["openseq2seq"].update(QUOTED_PAIR.findall(inside))
        self._is_in_parameters = not end and len(text) < 2000

    @fact(rf"  ({MEGATRON_KEYS}) \.{{3,}} \[?{VALUE}", " .....")
    def _argument(self, found: Match) -> None:
        self._settings["megatron"][found[1]] = found[2]

    @fact(r" scheduler_name \.{3,} (\w+)")
    def _scheduler(self, found: Match) -> None:
        self._settings["deepspeed"]["scheduler_name"] = found[1]

    @fact(r" (?:scheduler|optimizer)_params \.{3,} (\{[^\n]{0,1000})", "_params ...")
    def _scheduler_parameters(self, found: Match) -> None:
        self._settings["deepspeed"].update(QUOTED_PAIR.findall(found[1]))

    @fact(r"learning_rate=[^,\s]+,\n", ",\n")
    @fact(r"warmup_(?:steps|ratio)=[^,\s]+,\n", ",\n")
    @fact(r"lr_scheduler_type=")
    def _training_argument(self, found: Match) -> None:
        """Takes the arguments on a line: one, or all where they are printed on one line."""
        text = found.string
        line = text[text.rfind("\n", 0, found.start()) + 1 : text.find("\n", found.start())]
        pairs = re.findall(rf"(?:\b|\bnum_){HUGGING_FACE_PAIR}", line)
        self._settings["hugging-face"].update(pairs)

    @fact(r"base_lr: (\S+)\n")
    def _solver(self, found: Match) -> None:
        self._settings["caffe"] = PrintedSettings(base_lr=found[1])

    @fact(r"lr_policy: \"(\w+)\"\n")
    def _solver_policy(self, found: Match) -> None:
        self._settings["caffe"]["lr_policy"] = found[1]

    @fact(r"(?m)^(max_iter|gamma|power|stepsize|rampup_interval): (\S+)$", "\ngamma: ")
    @fact(r"(?m)^(max_iter|power|rampup_interval): (\S+)$", "max_iter: ")
    def _solver_setting(self, found: Match) -> None:
        self._settings["caffe"].setdefault(found[1], found[2])

    @fact(r"stepvalue: (\d{1,12})\n")
    def _solver_cut(self, found: Match) -> None:
        cuts = self._settings["caffe"].get("stepvalue", "").split()
        self._settings["caffe"]["stepvalue"] = " ".join([*cuts, found[1]][:MAX_CUTS])
