"""From words to keywords. A flag that is not given is left out, so the library's default holds."""

import argparse
import re
from typing import Any, NoReturn

from logreg_jax.errors import InputError, unknown


class Argument:
    """`names` are its spellings, with spaces between. The first gives the keyword."""

    def __init__(self, names: str, help: str, **settings: object) -> None:
        self.names = names.split()
        self.keyword = self.names[0].lstrip("-").replace("-", "_")
        self.settings: dict[str, Any] = {"help": help, **settings}


def switch(name: str, help: str) -> Argument:
    return Argument(name, help, action="store_true")


def on_or_off(name: str, help: str) -> Argument:
    return Argument(name, help, action=argparse.BooleanOptionalAction)


def repeatable(names: str, help: str) -> Argument:
    return Argument(names, f"{help} Repeatable.", action="append")


def take(given: dict[str, Any], group: list[Argument]) -> dict[str, Any]:
    """Remove one group's keywords from those given."""
    return {flag.keyword: given.pop(flag.keyword) for flag in group if flag.keyword in given}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")

    def print_help(self, file: object = None) -> None:
        print(self.format_help(), end="")  # argparse's own would hide a failed write


def parse(
    command: str, purpose: str, groups: dict[str, list[Argument]], words: list[str]
) -> dict[str, Any]:
    parser = _Parser(f"logreg {command}", description=purpose, allow_abbrev=False)
    flags: list[str] = []
    usage = ["%(prog)s [options]"]
    for title, arguments in groups.items():
        group = parser.add_argument_group(title)
        for argument in arguments:
            group.add_argument(*argument.names, default=argparse.SUPPRESS, **argument.settings)
            (flags if argument.names[0][0] == "-" else usage).extend(argument.names)
    parser.usage = " ".join(usage)
    given, spare = parser.parse_known_intermixed_args(_with_values_attached(words))
    if spare and spare[0].startswith("--"):
        raise unknown("option", spare[0].partition("=")[0], flags)
    if spare:
        parser.error(f"{spare[0]!r} is one argument too many. Put a formula or pattern in quotes")
    return vars(given)


def _with_values_attached(words: list[str]) -> list[str]:
    """argparse would take the value in `--missing -inf` for another flag."""
    attached = words[:1]
    for word in words[1:]:
        if re.fullmatch(r"--[\w-]+", attached[-1]) and re.match("-(?!-|h$).", word):
            attached[-1] += f"={word}"
        else:
            attached.append(word)
    return attached
