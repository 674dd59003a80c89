"""A daemon that sees only a test's own programs, and whose store is a small filesystem."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any, Iterator

from support import store_audit
from support.daemon import Daemon, eventually
from support.programs import Argument, Backtrail

MIB = 1 << 20


def only_child(pid: int) -> int:
    return int(eventually(lambda: Path(f"/proc/{pid}/task/{pid}/children").read_text()).split()[0])


class ClientInside(Backtrail):
    def __init__(self, programs: Path, store: Path, enter: tuple[str, ...]):
        super().__init__(programs, store)
        self.enter = enter

    def command(self, *arguments: Argument) -> list[str]:
        return [*self.enter, *super().command(*arguments)]


class SmallHost(Daemon):
    """`store` is the store as the test sees it."""

    def __init__(self, programs: Path, directory: Path, init: int):
        enter = ("nsenter", f"--target={init}", "--mount", "--pid", "--root")
        super().__init__(ClientInside(programs, directory / "store", enter), enter)
        self.directory, self.store = directory, Path(f"/proc/{init}/root{directory}/store")
        self.backtrail.store = self.store
        self.started: list["subprocess.Popen[bytes]"] = []

    def start(self, **sections: Any) -> "SmallHost":
        super().start(**sections)
        assert self.process
        self.pid = pid = only_child(self.process.pid)
        setattr(self.process, "send_signal", lambda number: os.kill(pid, number))  # nsenter passes none on
        self.settle()
        return self

    def settle(self) -> None:
        eventually(lambda: not self.status()["history"]["images_pending"])

    def begin(self, *command: Argument) -> "subprocess.Popen[bytes]":
        self.started.append(subprocess.Popen([*self.wrapper, *map(str, command)], stdin=subprocess.PIPE,
                                             stdout=subprocess.PIPE))
        return self.started[-1]

    def run(self, *command: Argument) -> None:
        self.begin(*command).communicate()
        self.settle()

    def distinct(self, name: str, size: int, program: Path = Path("/bin/true")) -> Path:
        """A working program with content of its own."""
        path = self.directory / name
        path.write_bytes(program.read_bytes() + os.urandom(size))
        path.chmod(0o755)
        return path

    def has_copy(self, program: Path, session: int = 0) -> bool:
        directory = f"{session}.images" if session else "images"
        return (self.store / directory / store_audit.name_of(program.read_bytes())).exists()

    @property
    def disk(self) -> Any:
        return shutil.disk_usage(self.store)

    def fill(self, leaving: int) -> Path:
        filler = self.store / ".filler"
        with filler.open("ab") as file:
            os.posix_fallocate(file.fileno(), file.tell(), self.disk.free - leaving)
        return filler


@contextlib.contextmanager
def small_host(programs: Path, directory: Path, size: int) -> Iterator[SmallHost]:
    (directory / "store").mkdir()
    script = f"mount -t tmpfs -o size={size},mode=700 tmpfs {directory}/store && echo && read -r _"
    with subprocess.Popen(["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", script],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout and holder.stdout.readline()
        host = SmallHost(programs, directory, only_child(holder.pid))
        try:
            yield host
        finally:
            for process in host.started:
                if process.returncode is None:
                    process.communicate()
            host.stop()
