"""Parses times, counts and rates. Bad text raises a ValueError that says what to write."""

import re
import time
from datetime import datetime

NUMBER = r"\d+(?:\.\d*)?|\.\d+"
SECONDS_IN = {
    name: seconds
    for names, seconds in {
        "ms": 1e-3,
        "s sec secs second seconds": 1,
        "m min mins minute minutes": 60,
        "h hr hrs hour hours": 3600,
        "d day days": 86_400,
        "w week weeks": 604_800,
    }.items()
    for name in names.split()
}
EARLIEST, LATEST = 1e9, 1e10  # Unix seconds, from 2001 to 2286.
LOWEST_RATE, HIGHEST_RATE = 0.1, 1e15  # Bytes a second.


def seconds(text: str) -> float:
    """Parses a length of time, such as `90`, `90s`, `1h30m` or `2 hours`."""
    if (value := _sum_seconds(text)) >= LATEST:
        raise ValueError(f"{text!r} is too long a time")
    return value


def _sum_seconds(text: str) -> float:
    plain = text.strip().lower()
    if re.fullmatch(NUMBER, plain):
        return float(plain)
    part = rf"({NUMBER})\s*([a-z]+)\s*"
    parts = re.findall(part, plain)
    if not parts or re.sub(part, "", plain) or any(unit not in SECONDS_IN for _, unit in parts):
        raise ValueError(f"{text!r} is not a length of time, such as 90s, 15m or 1h30m")
    return sum(float(number) * SECONDS_IN[unit] for number, unit in parts)


def positive_seconds(text: str) -> float:
    if (value := seconds(text)) < 1e-9:
        raise ValueError(f"{text!r} should be a time above zero, such as 0.35s or 350ms")
    return value


def age(text: str) -> float:
    """Parses hours, days or weeks into seconds.

    It refuses shorter units, since a bare `30` may be meant as days, and `6m` as months.
    """
    if not re.fullmatch(rf"(?:{NUMBER})\s*[hdw][a-z]*", text.strip().lower()) or not seconds(text):
        raise ValueError(f"{text!r} should be hours, days or weeks, such as 12h, 30d or 8w")
    return seconds(text)


def count(text: str) -> int:
    """Parses a positive integer, such as `60880896`, `60,880,896`, `61M`, `7B` or `6.1e7`."""
    plain = re.sub(r"(?<=\d)[,_](?=\d{3}(?![\dkmbgt]))", "", text.strip().lower())
    found = re.fullmatch(rf"((?:{NUMBER})(?:e\+?\d\d?)?)\s*([kmbgt]?)", plain)
    powers = {"": 0, "k": 1, "m": 2, "b": 3, "g": 3, "t": 4}
    value = round(float(found[1]) * 1000 ** powers[found[2]], 3) if found else 0.0
    if not 1 <= value <= 1e15 or not value.is_integer():
        raise ValueError(f"{text!r} is not a whole number above zero, such as 8, 61M or 7B")
    return int(value)


def percentage(text: str) -> float:
    """Parses `10%` as 0.1. A bare number is refused, as 0.1 could mean 10% or a tenth of 1%."""
    if not (found := re.fullmatch(rf"\s*({NUMBER})\s*%\s*", text.replace(",", "."))):
        raise ValueError(f"{text!r} is not a percentage, such as 10%")
    return float(found[1]) / 100


def moment(text: str, now: float | None = None) -> float:
    """Parses a point in time into Unix seconds.

    A date with no zone is local. A time with no date is the most recent such time.
    """
    now = time.time() if now is None else now
    try:
        found = _moment(text.strip().lower(), now)
    except (ValueError, OverflowError):
        found = 0.0
    if not EARLIEST <= found < LATEST:
        raise ValueError(
            f"{text!r} is not a time. Write -2h, now, 14:30, 2026-03-01T14:30 (year first; "
            "add Z or +01:00 unless it is local) or Unix seconds"
        )
    return found


def _moment(text: str, now: float) -> float:
    if text == "now":
        return now
    if re.fullmatch(r"\d{10}(\.\d*)?|\d{13}", text):
        return float(text) / (1000 if float(text) > LATEST else 1)  # Grafana's URLs hold ms.
    if re.fullmatch(r"\d\d?:\d\d(:\d\d)?", text):
        clock = dict(
            zip(("hour", "minute", "second"), map(int, f"{text}:0".split(":")), strict=False)
        )
        today = datetime.fromtimestamp(now).replace(microsecond=0, tzinfo=None, **clock).timestamp()
        return today if today <= now else today - SECONDS_IN["day"]
    if ago := re.fullmatch(r"(?:(?:now\s*)?-\s*)?([\d.]+\s*[a-su-z][^-:]*?)(?:\s+ago)?", text):
        return now - seconds(ago[1])
    iso = re.sub(r"\s*(utc|gmt)$", "z", text).replace("/", "-")
    return datetime.fromisoformat(re.sub(r"\s+(?=[z+-])", "", iso).upper()).timestamp()


def byte_rate(text: str) -> float:
    """Parses `10Gbit/s`, `100 Mbps`, `25G` or `1.2 GB/s` into bytes a second. `B` means bytes."""
    found = re.fullmatch(
        rf"({NUMBER})\s*([kmgt]?)(i?)(b|bits?|bytes?|be)?(?:ps|/s|/sec)?", text.strip(), re.I
    )
    if not found or not float(found[1]) or not (found[2] or found[4]):
        raise ValueError(f"{text!r} is not a rate, such as 10Gbit/s or 1.2GB/s")
    number, prefix, binary, unit = found.groups("")
    value = float(number) * float(1024 if binary else 1000) ** " kmgt".index(prefix.lower() or " ")
    rate = float(value if unit == "B" or unit.lower().startswith("byte") else value / 8)
    if not LOWEST_RATE <= rate <= HIGHEST_RATE:
        raise ValueError(f"{text!r} is not a rate that a link can have, such as 10Gbit/s")
    return rate
