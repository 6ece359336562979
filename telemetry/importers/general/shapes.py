"""Splits a line of text into numbers, and names each by the words around it.

Lines that differ only in their numbers have one shape, which is worked out once.
"""

import re
import sys
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache

from telemetry.importers import names
from telemetry.importers.general.reading import COUNT, MEAN, PREFIX, TOTAL
from telemetry.importers.steps.columns import STEP, UNITS, role_of

MAX_LINE_CHARACTERS = 4000
_DATED = r"(?:\d{1,4}[-/.]){1,2}\d{1,4}[ T_-]\d\d:\d\d:\d\d(?:[.,]\d+)?"
_CLOCK = r"(?:\d+ days?, )?\d+:\d\d(?::\d\d(?:[.,]\d+)?)?(?![\d/]|\.\d)"
_SPELT = r"(?:\d+[dhm][ :]?){1,3}\d+(?:\.\d+)?[ms]\b"
_NUMBER = (
    r"[-+]?(?:\d{1,3}(?:,\d{3})+|\d+)(?!\d)(?:\.\d+(?!\d))?(?:[eE][-+]?\d+(?!\d)|[Kk]\b)?"
    r"(?! (?:iters?|steps)\))"  # As in `Time(100 iters)`, which is a name.
)
_NOT_FINITE = r"[-+]?(?:nan|NaN|NAN|inf|Inf|INF)(?![A-Za-z]| iter)"
TOKEN = re.compile(
    r"(?=[-+\dnNiI])(?:(?<![A-Za-z\d_.@])(?<![A-Za-z]-)|(?<=[Ss]tep|[Ii]ter|poch)(?=\d))"
    rf"({_DATED}|{_CLOCK}|{_SPELT}|{_NUMBER}|{_NOT_FINITE})"
)
_UNIT = rf"(?:[\w/]*/(?:s|sec|second|{STEP})|{'|'.join(UNITS)}|µs)\b"
# Letters that touch the number, or a unit after a space that is not the next number's name.
UNIT = re.compile(rf"[A-Za-zµ%/][\w/%]*| {_UNIT}(?!/| ?[:=]| *$)| per {STEP}\b| \(m?s\)")
# Words after a unit or a number that name it, as in `2 hours left` and `100 steps,`.
NAME_AFTER_UNIT = re.compile(r" (left|remaining|elapsed)\b(?! ?[:=]| +$)")
NAME_AFTER = re.compile(r" (?:training )?(steps|iterations|iters|batches|updates)(?=[,;.|\n]| \|)")
PER_STEP = re.compile(rf" ?(?:per |/ ?){STEP}\b")
LABEL_END = re.compile(r"(?:np\.float\d+|tensor|Array)?[\s:\uff1a=\[(#'\"~-]*$")
LABEL_START = re.compile(
    r".*(?:[|,;\t\[\]{>*:=\uff0c\uff1a\uff1b]|\s\s| - |\b(?:INFO|DEBUG|WARNING)\b)|^\W+", re.S
)
COUNTED = re.compile(rf"epochs?|{STEP}", re.I)
LOGGER = re.compile(r".*(?: - |\b(?:INFO|DEBUG)\b|\.py\b)", re.S)
PHASE = re.compile(r"\[?([A-Za-z]+)[:\]] +$")  # Ahead of the timestamp, as in `Valid: 10:02:11`.


@dataclass(frozen=True, eq=False)
class Shape:
    literals: tuple[str, ...]  # The text before each number, and after the last.
    fields: tuple[tuple[int, str], ...]  # Each named number's place among the numbers.
    counter: str | None  # The first field that may count steps or epochs.
    # What the lines of one print statement share: the names up to the first after the counters.
    family: tuple[str, ...]
    evaluation_word: str | None  # Such as `Test`, if the line opens with one.
    curves: tuple[str, ...]
    epoch: str | None  # The field that numbers the epoch.
    has_step: bool
    timings: tuple[str, ...]  # The fields that are named as a step's time or its wait for data.

    @property
    def wording(self) -> str:
        """The line's words after its first field, without its numbers."""
        return "".join("".join(self.literals[self.fields[0][0] + 1 :]).split())

    def row(self, parts: list[str]) -> dict[str, str]:
        """Returns the fields of a line that `TOKEN` has split."""
        row = {name: parts[2 * place + 1] for place, name in self.fields}
        row[PREFIX] = "".join(parts[: 2 * self.fields[0][0] + 1])
        return row

    def pattern(self, parts: list[str], wanted: Collection[str]) -> tuple[str, list[str]]:
        """Returns a quick expression for lines like this one, and the names of its groups."""
        named = {place: name for place, name in self.fields if name in wanted}
        pieces = ["\n("]
        for place, token in enumerate(parts[1::2]):
            pieces.append(_literal_pattern(self.literals[place]))
            pieces.append(")" * (place == self.fields[0][0]))
            following = self.literals[place + 1][:1]
            extra = "".join(sorted((set(".eE+-") - {following} | set(token)) - set("0123456789")))
            digit = f"[0-9{re.escape(extra)}]"
            number = f"{digit}+" if following and following in extra else _all_of(digit, "+")
            pieces.append(f"({number})" if place in named else number)
        pieces.append(_literal_pattern(self.literals[-1]) + "(?=\n)")
        return "".join(pieces), [PREFIX, *named.values()]


def _all_of(character: str, repeat: str) -> str:
    """Repeats a character class, and gives nothing back. Before 3.11, there is no `++` or `*+`."""
    return character + repeat + ("+" if sys.version_info >= (3, 11) else f"(?!{character})")


def _literal_pattern(text: str) -> str:
    """Matches the text, with any padding and with other ranks' or hosts' numbers."""
    pattern = re.sub(r"\d+", _all_of("[0-9]", "+"), re.escape(text))
    return re.sub(r"(?:\\ ){2,}|(?:\\ )+$|(?<=[\[(/=:])$", _all_of(" ", "*"), pattern)


def split(line: str, named: frozenset[str] = frozenset()) -> tuple["Shape | None", list[str]]:
    """Returns a line's shape, or None if no number on it has a meaning, and its parts.

    `named` has the labels that the user gave a meaning to, as `names.words` spells them.
    """
    parts = TOKEN.split(line[:MAX_LINE_CHARACTERS])
    are_clocks = tuple([":" in each for each in parts[1::2]])
    return _shape(tuple(parts[::2]), are_clocks, named), parts


def _label(text: str) -> str:
    text = text[-120:]
    text = text[: LABEL_END.search(text).start()]  # type: ignore[union-attr]
    while (shorter := LABEL_START.sub("", text, count=1)) != text:
        text = shorter
    return text + ")" * (text.count("(") > text.count(")"))


def _labels_and_units(literals: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """Divides the text between numbers into the unit of one and the label of the next."""
    labels, units = [_label(literals[0])], []
    for place, text in enumerate(literals[1:], 2):
        text += "\n." * (place == len(literals))  # So that a unit may end the line.
        found = UNIT.match(text) if not re.fullmatch(r" ?/\s*", text) else None
        unit = found[0].rstrip("/") if found else ""
        if unit.strip() in UNITS and (more := PER_STEP.match(text, len(unit))):
            unit += more[0]
        rest = text[len(unit) :]
        unit = re.sub(" ?/ ?", "/", unit).strip(" ()")
        after = (NAME_AFTER_UNIT if unit else NAME_AFTER).match(rest)
        if after and not (_role(labels[-1]) or names.curve_kind(labels[-1])):
            labels[-1], rest = after[1], rest[after.end() :]
        units.append(unit)
        labels.append(_label(rest))
        # `time (data): 0.5 (0.3)` names two numbers.
        both = re.fullmatch(r"(\w+) \((\w+)\)", labels[-2])
        if both and rest.strip() == "(" and _role(both[2]) == "data":
            labels[-2:] = both.groups()
    return labels[:-1], units


def _name(label: str, unit: str) -> str:
    if names.curve_kind(label) or not unit:
        return label
    if COUNTED.fullmatch(unit):
        return unit
    unit = {"m": "min"}.get(unit, unit)
    if unit.startswith("/") or unit == "%":
        return f"{label} {unit}".strip()
    if "/" in unit and not role_of(f"{label} ({unit})"):
        return unit
    return f"{label} ({unit})" if label else unit


def _role(name: str) -> str | None:
    role = role_of(name)
    return role.name if role and role.name not in ("rank", "split", "ignored") else None


@lru_cache(maxsize=4096)
def _shape(
    literals: tuple[str, ...], are_clocks: tuple[bool, ...], named: frozenset[str]
) -> Shape | None:
    labels, units = _labels_and_units(literals)
    found: dict[int, str] = {}
    for place, (label, unit) in enumerate(zip(labels, units, strict=True)):
        before, name = literals[place], _name(label, unit)
        if are_clocks[place] and name.lower() in ("tot", "total"):
            name = "total time"
        previous = found.get(place - 1)
        if previous and re.fullmatch(r"(it| )?(/|of)\s*", before):
            found[place] = previous + TOTAL
        elif before.rstrip().endswith("(") and not label and (owner := _owner(found, units, unit)):
            found[place] = owner + MEAN
        elif not (are_clocks[place] or _role(name) or names.curve_kind(name)) and _is_count(
            literals, place
        ):
            _name_count(found, literals, labels, place, are_clocks)
        elif _role(name) or names.curve_kind(name) or names.words(label) in named:
            found[place] = name
        elif found and not name:
            found[place] = "time" if are_clocks[place] else f"field {place + 1}"
        elif found:
            found[place] = name
    first_of_name = {name: place for place, name in reversed(found.items())}
    fields = sorted((place, name) for name, place in first_of_name.items())
    if not fields:
        return None
    own = [name for _, name in fields if "\n" not in name]
    counters = [name for name in own if name == COUNT or _role(name) in ("step", "epoch")]
    counter, family = next(iter(counters), None), []
    for name in own if counter else ():
        family.append(name)
        if counter in family and name not in counters:
            break
    first = fields[0][0]
    opening = names.words(LOGGER.sub("", literals[first])).split()[-3:]
    opening += names.words(literals[first_of_name.get(COUNT, first)]).split()[-2:]
    if counter and (between := re.match(r"[a-z]*:([a-z]+):$", literals[first + 1])):
        opening.append(between[1])
    if first and re.search(rf"(?i)[ _]{STEP}$", labels[first - 1]):  # As in `val step 5`.
        opening += names.words(labels[first - 1]).split()[-2:]
    if first and not counter and literals[first - 1].endswith("["):  # As in `Iter(val) [250]`.
        opening += names.words(literals[first - 1]).split()[-1:]
    if phase := PHASE.match(literals[0]):
        opening.append(phase[1])
    word = next(filter(names.is_evaluation, opening), None)
    spelt = word and re.search(word, "".join((*literals[first:], *literals[:first])), re.I)
    curves = tuple(name for name in own if names.curve_kind(name))
    return Shape(
        literals,
        tuple(fields),
        counter,
        tuple(family),
        spelt[0] if spelt else None,
        curves,
        epoch=next((name for name in counters if name.lower().endswith("epoch")), None),
        has_step=any(_role(name) != "epoch" for name in counters),
        timings=tuple(name for name in own if _role(name) in ("seconds", "data")),
    )


def _owner(found: dict[int, str], units: list[str], unit: str) -> str | None:
    """Returns the field whose running mean a bracket holds: the last one with the same unit."""
    for place in list(found)[:-3:-1]:
        name = found[place]
        if units[place] == unit and (
            _role(name) in ("time", "seconds", "data", "step")
            or (names.curve_kind(name) and "\n" not in name)
        ):
            return name
    return None


def _is_count(literals: tuple[str, ...], place: int) -> bool:
    """Returns whether a number is the 5 of `5/90`, of `[1, 5]`, or of `5 | ` at the start."""
    is_of_total = place + 2 < len(literals) and re.fullmatch(r" ?/\s*", literals[place + 1])
    is_first_pair = place in (1, 2) and not any(map(str.isalpha, literals[place - 1]))
    is_spaced = re.fullmatch(r",\s+", literals[place])  # Which mpirun's `[1,0]` is not.
    is_pair = is_first_pair and literals[place - 1].endswith("[") and is_spaced
    if place == 0 and not literals[0].strip() and literals[1].startswith(" | "):
        return True
    is_date = "/" in literals[place][-1:] or (is_of_total and literals[place + 2][:1] == "/")
    return bool(is_of_total or (is_pair and literals[place + 1][:1] == "]")) and not is_date


def _name_count(
    found: dict[int, str],
    literals: tuple[str, ...],
    labels: list[str],
    place: int,
    are_clocks: tuple[bool, ...],
) -> None:
    """Names a bare count, and takes a bare number just before it as the epoch."""
    earlier = place - 1 - found.get(place - 1, "").endswith(TOTAL)
    is_next_to = earlier >= 0 and re.fullmatch(r"[\]\s,:]*\[?\s*", literals[place])
    if is_next_to and not are_clocks[earlier] and found.get(earlier, COUNT) == COUNT:
        is_named = re.search(r"(?i)train|epoch", labels[earlier])
        if is_named or literals[earlier].rstrip().endswith("["):
            found[earlier] = "epoch"
            if earlier < place - 1:
                found[place - 1] = "epoch" + TOTAL
    found[place] = COUNT
