"""What the programs say of themselves."""

import re

from support.programs import Backtrail


def verbs(backtrail: Backtrail) -> list[str]:
    return re.findall(r"^  ([a-z]+) ", backtrail.run("--help").stdout, re.M)


def formats(backtrail: Backtrail) -> list[str]:
    return re.findall(r"^  ([a-z][a-z-]+)  ", backtrail.run("export", "--help").stdout, re.M)


def flags_in(text: str) -> set[str]:
    return set(re.findall(r"^ +(?:-\w, )?(--[a-z-]+)", text, re.M))


def flags(backtrail: Backtrail, verb: str) -> set[str]:
    variants = [["--format", name] for name in formats(backtrail)] if verb == "export" else [[]]
    return flags_in("".join(backtrail.run(verb, *variant, "--help").stdout for variant in variants))
