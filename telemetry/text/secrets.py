"""Masks what looks like a secret in a command line."""

import re
import shlex
from collections.abc import Iterator, Sequence

from collectors.probe.faults import suppress

MASK = "***"
# As in --hf-token, WANDB_API_KEY or db.password, but not --tokenizer or --max-tokens.
SECRET_NAME = re.compile(
    r"(token|key|secret|pass(word|wd|phrase)?|pwd|auth(orization)?|credentials?|webhook|dsn)"
    r"([-_.]?(id|url))?$",
    re.IGNORECASE,
)
SECRET_TEXT = re.compile(
    r"(?<=://)[^/@\s]+(?=@)"  # A URL's user and password.
    r"|(?<=\w\?)[^\s=]+=\S+"  # Its query, which may be a signature.
    r"|(?<=hooks\.slack\.com/)\S+"
    r"|(?<![\w/])(hf_|gh[a-z]_|github_pat_|glpat-|sk-|xox[a-z]-|wandb_v1_|AKIA|eyJ)[\w.-]{16,}"
    r"|(?<![\w/])[0-9a-f]{32,}\b"
    r"|(?<=[Bb]earer )\S+"
)


def without_secrets(words: Sequence[str]) -> Iterator[str]:
    """Yields a command's words, and splits any that is a script, as for `sh -c`."""
    previous = ""
    for word in words:
        name, has_value, _ = word.partition("=")
        if previous.startswith("-") and "=" not in previous and SECRET_NAME.search(previous):
            yield word if word.startswith("--") else MASK
        elif len(inner := _split(word)) > 1:
            yield from without_secrets(inner)
        elif has_value and SECRET_NAME.search(name):
            yield f"{name}={MASK}"
        elif re.search(r"(?i)(token|key|secret|password)[\"']?\s*[:=]", word):
            yield f"{name}={MASK}" if has_value and word.startswith("-") else MASK  # As in JSON.
        else:
            yield SECRET_TEXT.sub(MASK, word)
        previous = word


def _split(word: str) -> list[str]:
    if word.lstrip().startswith(("{", "[")) or re.match(r"\S*=\s*[{\[]|\S+: ", word):
        return [word]
    with suppress(ValueError):
        return shlex.split(word)
    return word.split()
