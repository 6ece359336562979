"""Says what a column, a key or a labelled number may mean, going by its name alone."""

import re
from functools import lru_cache
from typing import NamedTuple

from telemetry.importers import names

UNITS = {
    name: seconds
    for spelt, seconds in {
        "s sec secs second seconds": 1.0,
        "ms msec millis milliseconds": 1e-3,
        "us microseconds": 1e-6,
        "min mins minutes": 60.0,
        "h hr hrs hours": 3600.0,
    }.items()
    for name in spelt.split()
}
MICRO = re.compile(r"[\xb5\u03bc\ufffd](?=s\b)")  # The last is all that a code page leaves of it.
STEP = r"(?:step|iter|itr|iteration|batch|batche|it|update|up|upd|minibatch)s?"
_TIME = r"(?:time|timing|duration|latency|cost|dt|t)"
_SECOND = r"(?:s|sec|second)"
# The first that fits the end of the name wins. Words of a unit have been taken out.
ROLES = {
    "ignored": r"ignored?",
    "eta": r"(eta|etc|remain\w*|left|estimated)( \w+)*",
    "data": rf"(data|dataloader|reader|loader|load|loading|fetch|io)( (wait|load|loading|loader"
    rf"|fetch))?( {_TIME})?|wait( for)? data|dataload(ing)?( {_TIME})?",
    "interval": rf"interval( {_TIME})?|{_TIME} (\d+|n) {STEP}|(per|for( last)?) \d+ {STEP}",
    "epoch_time": rf"epoch {_TIME}|{_TIME} (per )?epoch",
    "seconds": rf"{STEP}(time| {_TIME})|{_TIME} (per )?{STEP}|per {STEP}|^[bd]t|end to end",
    "timestamp": r"time ?stamp|^ts|date ?time|^date|unix time|^clock",
    "elapsed": r"elapsed?( time)?|run ?time|relative( time)?( process| wall)?|total time"
    r"|time total|since start",
    "time": rf"wall ?(time|clock)?|timer?|^t|duration|took|taken|{_TIME} (used|spent)|time cost",
    "step": rf"(global|current|total|num|optimizer) ?{STEP}|{STEP}( (num|number|no|idx|id|count))?",
    "epoch": r"epochs?|^ep|^e",
    "rank": r"^((global |local )?rank|worker)",
    "split": r"^(mode|split|phase|stage|type)",
}
FILLERS = re.compile(r"\b(train|training|in|avg|average|mean|of)\b")
# A part of a step, a setting, or a count of something else.
NOT_THE_STEP = re.compile(
    r"\b(forward|backward|fwd|bwd|fw|bw|optim|opt|comm\w*|\w*reduce|sync|sav\w+|checkpoint|ckpt"
    r"|compil\w+|comput\w+|warm ?up|skip\w*|nan|max|min|micro|accum\w*|gen\w*|init\w*|setup"
    r"|start\w*|log|logging|cpu|net|model|infer\w*|size|grad|loss|lr|norm|every|std|download\w*"
    r"|retry)\b"
)
NOT_SECONDS = re.compile(r"\b(tokens?|toks?|samples?|images?|imgs?|examples?|words?|t?flops?)\b")


class Role(NamedTuple):
    name: str  # A key of ROLES, or "rate" for steps in a unit of time.
    unit: float | None = None  # In seconds, if the name states one.


@lru_cache(maxsize=4096)
def role_of(name: str) -> Role | None:
    """Returns what a field's name suggests, such as `step` or `data`, and its unit."""
    if "%" in name or names.is_evaluation(name):
        return None
    name = "s/batch" if name == "s/b" else MICRO.sub("u", name)
    plain = names.words(re.sub(rf"(?i)/(?=(?:{_SECOND}|{STEP}|epoch)\b)", " per ", name))
    if re.search(rf"\b({STEP} per {_SECOND}|ups|step rate)$", plain):
        return None if NOT_THE_STEP.search(plain) else Role("rate", 1.0)
    if "/" in name and not re.search(rf"(?i)\b({'|'.join(UNITS)}|time)/(?:{STEP}|epoch)\b", name):
        # What comes before a slash is a group, as in `train/step` or `timers/data`.
        group, _, last = name.rpartition("/")
        if re.match(rf"(?i){_SECOND}\b", last) or NOT_SECONDS.search(plain):
            return None
        is_time = re.search(r"(?i)\btim(e|ing|er)s?$", group)
        return role_of(last) if not is_time else role_of(last + " time") or role_of(last)
    words = FILLERS.sub("", plain).split()
    units = [UNITS[word] for word in words if word in UNITS]
    rest = " ".join(word for word in words if word not in UNITS)
    unit = units[0] if units else None
    if NOT_SECONDS.search(rest) or rest.endswith(" per"):
        return None
    if unit and re.fullmatch(rf"(per )?{STEP}", rest):
        return Role("seconds", unit)
    if unit and rest in ("", "total", "per epoch"):
        return Role({"": "time", "total": "elapsed"}.get(rest, "epoch_time"), unit)
    for role, form in ROLES.items():
        if found := re.search(rf"\b(?:{form})$", rest):
            is_part = role != "eta" and NOT_THE_STEP.search(rest[: found.start()])
            return None if is_part else Role(role, unit)
    return None
