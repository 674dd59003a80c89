"""The pages as man shows them, against the programs' help and the parser's keys."""

import os
import re
import subprocess

import pytest

from support import help_text
from support.programs import TOP, Backtrail, build


@pytest.fixture
def client(tmp_path):
    return Backtrail(build("native"), tmp_path / "store")


def shown(name):
    done = subprocess.run(["man", "--warnings", "-l", build("native") / "man" / name], capture_output=True, text=True,
                          env=dict(os.environ, MANWIDTH="80", LC_ALL="C.UTF-8"), check=True)
    assert done.stderr == ""
    return done.stdout


def test_every_verb_has_its_flags(client):
    common, *sections = re.split(r"^   backtrail ", shown("backtrail.1"), flags=re.M)
    of_verb = {section.split()[0]: section for section in sections}

    assert list(of_verb) == help_text.verbs(client) and "tail" in of_verb
    for verb, section in of_verb.items():
        assert help_text.flags(client, verb) <= help_text.flags_in(common + section), verb
    for name in help_text.formats(client):
        assert re.search(rf"^ +{name}\b", of_verb["export"], re.M)


def test_the_daemon_has_its_flags(client):
    flags = help_text.flags_in(subprocess.check_output([client.programs / "backtraild", "--help"], text=True))
    assert "--config" in flags and flags == help_text.flags_in(shown("backtraild.8"))


def keys_within(template, tmp_path):
    """The parser lists the keys that it knows where it meets a wrong one."""
    (tmp_path / "yaml").write_text(template % "{qqqqqqqqqqqq: 1}")
    done = subprocess.run([build("native") / "backtraild", "--check-config", "--config", tmp_path / "yaml"],
                          capture_output=True, text=True)
    return re.findall(r"\w+", done.stderr.rpartition("the choices are ")[2]) if "unknown key" in done.stderr else []


def test_every_key_is_described(tmp_path):
    page = shown("backtrail.yaml.5")
    general, rules = page.split("\nRULES\n")
    terms = " ".join(re.findall(r"^ {7}(\S.*)", general.split("\nKEYS\n")[1], re.M))
    met = set()

    for section in keys_within("%s", tmp_path):
        keys = keys_within(f"{section}: %s", tmp_path)
        met.update([section, *keys])
        if section != "triggers":
            for name in [f"{section}.{key}" for key in keys] or [section]:
                assert re.search(rf"(^| ){name}\b", terms), name
            for key in set(keys) & {"spe"}:
                inner = keys_within(f"{section}: {{{key}: %s}}", tmp_path)
                met.update(inner)
                assert all(f"{section}.{key}.{name}" in general for name in inner), inner
            continue
        for key in keys:
            inner = keys_within(f"triggers: {{{key}: %s}}", tmp_path)
            met.update(inner)
            assert re.search(rf"^ {{7}}(\w+, )*{key}\b|\b{key}: ", rules, re.M), key
            assert all(re.search(rf"\b{name}:", rules) for name in inner), inner

    in_source = re.findall(r'(?:\{ |RULE_KEY\()"(\w+)", read_',
                           "".join(path.read_text() for path in (TOP / "daemon/config").glob("*.c")))
    assert met == set(in_source) and "slower_than" in met
