"""Pressing Tab in real shells, and the candidates that the client gives them."""

import re
import shutil

import pytest

from support import help_text
from support.generated import random_trace
from support.programs import Backtrail, build
from support.shell import Shell

HOSTILE = "a:b $(touch ran) `touch ran` \x1b]0;title\x07\n99\t%F{red}"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Holds 'my store', with sessions 1 and 12. The second came from a file with a hostile name."""
    home = tmp_path_factory.mktemp("home")
    client = Backtrail(build("native"), home / "my store")
    trace = random_trace(1, 1)
    client.import_(trace.perf_data, "--symfs", trace.symfs)
    (client.store / "last-id").write_text("11\n")
    assert client.import_(shutil.copy(trace.perf_data, home / HOSTILE), "--symfs", trace.symfs) == 12
    return home


@pytest.fixture(scope="module", params=["bash", "zsh"])
def shell(request, home, tmp_path_factory):
    own = tmp_path_factory.mktemp(request.param)
    (own / "other store").symlink_to(home / "my store")
    (own / "recording one.data").touch()
    shell = Shell(request.param, Backtrail(build("native"), home / "my store"), own)
    yield shell
    shell.close()
    assert not (own / "ran").exists()


@pytest.mark.parametrize("typed, added", [
    ("backtrail lat", "ency"),
    ("backtrail --json --store x tri", "gger"),
    ("backtrail --no-p", "ager"),
    ("backtrail trigger --wa", "it"),
    ("backtrail import --sym", "fs"),
    ("backtrail export last --format bra", "nch-list"),
    ("backtrail export last --format=ht", "ml"),
    ("backtrail export -f lc", "ov"),
    ("backtrail decode last --engine o", "pencsd"),
    ("backtrail top last --sort=c", "alls"),
    ("backtrail tail la", "st"),
    ("backtrail tail -n 5 la", "st"),
    ("backtrail delete 1 la", "st"),
    ("backtrail sql al", "l"),
    ("backtrail show 1 la", ""),
    ("backtrail show 9", ""),
    ("backtrail --store nowhere show ", "last"),
    ("backtrail --store '$(touch ran)' show ", "last"),
    ("backtrail import rec", r"ording\ one.data"),
    ("backtrail show rec", r"ording\ one.data"),
    ("backtraild --check", "-config"),
])
def test_tab_finishes_the_word(shell, typed, added):
    assert shell.press(f"{typed}\t")[0].rstrip() == (typed + added).rstrip()


@pytest.mark.parametrize("store", ["", r"--store ~/other\ store", "--store='other store'"])
def test_sessions_are_listed_and_their_text_stays_text(shell, store):
    line, screen = shell.press(f"backtrail {store} show \t")
    words = re.findall(r"\w+", re.sub(r"\x1b\[[\d;?]*\w", " ", screen))

    assert line == f"backtrail {store} show " and {"1", "12", "last"} <= set(words)
    assert "\x1b]" not in screen


def test_an_empty_value_lists_the_formats(shell):
    screen = shell.press("backtrail export last --format=\t")[1]
    assert "perfetto" in screen and "autofdo" in screen


def test_the_candidates_are_those_of_the_help(programs, home):
    client = Backtrail(programs, home / "my store")

    def candidates(*words):
        return [line.split("\t")[0] for line in client.run("--complete", *words).stdout.splitlines()]

    assert candidates("") == help_text.verbs(client)
    assert candidates("export", "--format", "") == help_text.formats(client)
    assert candidates("tail", "") == ["last", "12", "1"]
    assert candidates("--color", "") == ["auto", "always", "never"]
    assert candidates("nonsense", "") == candidates("nonsense", "--") == []
    for verb in help_text.verbs(client):
        assert sorted(candidates(verb, "--")) == sorted(help_text.flags(client, verb))
