"""Changes finished PromQL queries, so that what must hold for all of them is done in one place."""

import re
from collections.abc import Callable, Iterator, Sequence

_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_NAME = r"[a-zA-Z_:][\w:]*(?![\w:])"
_TOKEN = re.compile(
    rf"""
      {_STRING} | \[[^\]]*\] | \d[\w.]*
    | by \s* \( (?P<by>[^)]*) \)
    | (?:without|on|ignoring|group_left|group_right) \s* \([^)]*\)
    | (?:and|or|unless|bool|offset|atan2|group_left|group_right|(?i:inf|nan)) (?![\w:])
    | {_NAME} (?= \s* (?: \( | (?:by|without)\b ) )  # A function or an aggregation.
    | (?=[a-zA-Z_:{{]) (?P<metric>{_NAME}|) (?: \s* \{{ (?P<matchers>(?:{_STRING}|[^"}}])*) \}} )?
    """,
    re.VERBOSE,
)
_REGEX_OR_STRING = re.compile(rf"=~({_STRING})|{_STRING}")
# Alternatives with no group in them, as they stand inside a string: every backslash is doubled.
_ALTERNATIVE = r'(?:\\\\(?:\\.|.)|\\.|[^\\|()"])+'
_ALTERNATIVES = re.compile(rf"{_ALTERNATIVE}(?:\|{_ALTERNATIVE})*")


def narrowed(query: str, matchers: str, labels: Sequence[str]) -> str:
    """Adds matchers to each selector of a query, and labels to each `by`."""

    def rewritten(token: re.Match[str]) -> str:
        if token["by"] is not None:
            own = re.findall(r"[^\s,]+", token["by"])
            return f"by ({','.join(dict.fromkeys([*own, *labels]))})"
        if token["metric"] is not None and matchers:
            return f"{token['metric']}{{{matchers},{token['matchers'] or ''}".rstrip(",") + "}"
        return token[0]

    return _TOKEN.sub(rewritten, query)


def selectors(query: str, metric: str) -> list[str]:
    """Returns a query's selectors of one metric."""
    if metric not in query:
        return []
    return [token[0] for token in _TOKEN.finditer(query) if token["metric"] == metric]


def split_until(query: str, fits: Callable[[str], bool]) -> Iterator[str]:
    """Yields queries that fit, each with a part of the longest list such as `node=~"a|b|c"`.

    Their answers add up to the query's if it keeps that label, or takes a maximum over it.
    A query with no list is yielded as it is.
    """
    if fits(query):
        yield query
        return
    lists = [
        (regex, found)
        for regex in dict.fromkeys(_REGEX_OR_STRING.findall(query))
        for found in _ALTERNATIVES.finditer(regex)
        if len(re.findall(_ALTERNATIVE, found[0])) > 1
    ]
    if not lists:
        yield query
        return
    regex, found = max(lists, key=lambda each: len(each[1][0]))
    names = re.findall(_ALTERNATIVE, found[0])
    for half in (names[: len(names) // 2], names[len(names) // 2 :]):
        shorter = regex[: found.start()] + "|".join(half) + regex[found.end() :]
        yield from split_until(query.replace(f"=~{regex}", f"=~{shorter}"), fits)
