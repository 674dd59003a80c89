"""An interactive bash or zsh on a terminal, with the completions installed, to press Tab in."""

import os
import pty
import select
import subprocess
from pathlib import Path

from support.programs import Backtrail

# Ctrl-T prints the line as it stands between markers that typing cannot echo, and empties it.
SETUP = {
    "bash": r"""
        PS1=
        BASH_COMPLETION_USER_DIR=$PWD/bash
        . /usr/share/bash-completion/bash_completion
        bind 'set show-all-if-ambiguous on'
        bind 'set page-completions off'
        bind 'set completion-query-items 0'
        report() { printf '\n\036%s\037\n' "$READLINE_LINE"; READLINE_LINE=; }
        bind -x '"\C-t": report'
    """,
    "zsh": r"""
        PS1= LISTMAX=1000
        fpath=($PWD/zsh $fpath)
        autoload compinit && compinit -u -D
        unsetopt list_ambiguous
        bindkey -e
        report() { printf '\n\036%s\037\n' "$BUFFER"; BUFFER=; }
        zle -N report && bindkey '^T' report
    """,
}


class Shell:
    def __init__(self, name: str, backtrail: Backtrail, home: Path):
        (home / "bash").mkdir()
        (home / "bash/completions").symlink_to(backtrail.programs / "completion")
        (home / "zsh").symlink_to(backtrail.programs / "completion")
        (home / f".{name}rc").write_text(SETUP[name] + r"printf '\036\037'")
        environment = dict(backtrail.environment, HOME=str(home), TERM="vt100", COLUMNS="200", LINES="500",
                           LC_ALL="C.UTF-8", PATH=f"{backtrail.programs}:{os.defpath}")
        self.terminal, inner = pty.openpty()
        self.process = subprocess.Popen(["setsid", "--ctty", name, "-i"], stdin=inner, stdout=inner, stderr=inner,
                                        cwd=home, env=environment)
        os.close(inner)
        self.read_report()
        # Until the line editor runs, the terminal would echo what is typed.
        self.press("")

    def read_report(self) -> tuple[str, str]:
        seen = b""
        while b"\037" not in seen:
            assert select.select([self.terminal], [], [], 120)[0], seen
            seen += os.read(self.terminal, 65536)
        screen, _, line = seen.decode(errors="replace").partition("\037")[0].rpartition("\036")
        return line, screen

    def press(self, keys: str) -> tuple[str, str]:
        """The line after these keys, and all that they put on the screen."""
        os.write(self.terminal, f"{keys}\x14".encode())
        return self.read_report()

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self.terminal)
