"""Masks what looks like a secret in a command line."""

import re
import shlex
from collections.abc import Iterator, Sequence

from collectors.probe.faults import suppress

MASK = "***"
# As in --hf-token, WANDB_API_KEY or db.password, but not --tokenizer or --max-tokens.
SECRET_NAME = (
    r"(?:token|keys?|secrets?|pass(?:word|wd|phrase)?|pwd|auth(?:orization)?|credentials?|webhook|dsn)"
    r"(?:[-_.]?(?:id|url|value))?"
)
NAMES_A_SECRET = re.compile(rf"(?i)[\w.+-]*{SECRET_NAME}|-u|--user")
# All that follows such a name within a word, as in A=b,DB_PASS=c, a header, or JSON.
AFTER_A_NAME = re.compile(rf"(?is)({SECRET_NAME}[\"']?\s*[:=]).+")
SECRET_TEXT = re.compile(
    r"(?<=://)\S+(?=@)"  # A URL's user and password.
    r"|(?<=\w\?)[^\s=]+=\S+"  # Its query, which may be a signature.
    r"|(?:(?<=hooks\.slack\.com/)|(?<=/webhooks/))\S+"
    r"|(?<![\w/])(hf_|gh[a-z]_|github_pat_|glpat-|sk-|xox[a-z]-|wandb_v1_|AKIA|eyJ)[\w.-]{16,}"
    r"|(?<![\w/])[0-9a-f]{32,}\b"
)
IS_ONE_VALUE = re.compile(r"\s*[{\[]|-\S*=|\S+=\s*[{\[]|\S+: ")  # Though it has spaces in it.


def without_secrets(words: Sequence[str]) -> Iterator[str]:
    """Yields a command's words, and splits any that is a script, as for `sh -c`."""
    previous = ""
    for word in words:
        name = word.partition("=")[0]
        is_python_flag = previous == "-u" and ":" not in word  # And not curl's user:password.
        if NAMES_A_SECRET.fullmatch(previous) and not (is_python_flag or word.startswith("--")):
            yield MASK
        elif not NAMES_A_SECRET.fullmatch(name) and len(inner := _split(word)) > 1:
            yield from without_secrets(inner)
        else:
            yield SECRET_TEXT.sub(MASK, AFTER_A_NAME.sub(rf"\1{MASK}", word))
        previous = word


def _split(word: str) -> list[str]:
    if IS_ONE_VALUE.match(word):
        return [word]
    with suppress(ValueError):
        return shlex.split(word.replace("\\\n", " "))
    return word.split()
