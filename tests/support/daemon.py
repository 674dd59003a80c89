"""Running the daemon natively. Without trace hardware its sessions are sampled."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path
from typing import Any, Callable, Optional, TypeVar

from support.programs import Backtrail

T = TypeVar("T")


def eventually(condition: Callable[[], T], timeout: float = 120) -> T:
    """Wait until the condition gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


def eventually_empty(find: Callable[[], Any], timeout: float = 60) -> None:
    """Wait until nothing is found, or fail with what is."""
    deadline = time.monotonic() + timeout
    while found := find():
        assert time.monotonic() < deadline, found
        time.sleep(0.02)


class Daemon:
    """A daemon on the client's store and socket. `wrapper` is a command to start it with."""

    def __init__(self, backtrail: Backtrail, wrapper: tuple[str, ...] = ()):
        self.backtrail, self.wrapper = backtrail, wrapper
        self.config, self.log_path = Path(f"{backtrail.store}.yaml"), Path(f"{backtrail.store}.log")
        self.socket = Path(backtrail.environment["BACKTRAIL_SOCKET"])
        self.process: Optional["subprocess.Popen[bytes]"] = None

    def write_config(self, **sections: Any) -> None:
        """By default there are no rules, and no copies of everything that this machine runs."""
        defaults = {"triggers": [], "history": {"image_quota": 0, "max_jit_size": 0}, "store": {"keep_free": 0}}
        self.config.write_text(json.dumps({**defaults, **sections}))

    def command(self) -> list[str]:
        return [*self.wrapper, str(self.backtrail.programs / "backtraild"), "--config", str(self.config)]

    def start(self, **sections: Any) -> "Daemon":
        self.write_config(**sections)
        starts = self.log.count("ready:")
        with self.log_path.open("a") as log:
            process = self.process = subprocess.Popen(self.command(), env=self.backtrail.environment, stderr=log)
        eventually(lambda: self.log.count("ready:") > starts or process.poll() is not None)
        assert process.poll() is None, self.log
        return self

    def reload(self, **sections: Any) -> None:
        assert self.process
        self.write_config(**sections)
        reloads = self.log.count("the configuration")
        self.process.send_signal(signal.SIGHUP)
        eventually(lambda: self.log.count("the configuration") > reloads)

    def stop(self) -> None:
        """Fails unless it ends cleanly, which under the sanitizers also means without leaks."""
        if process := self.process:
            self.process = None
            process.terminate()
            assert process.wait(120) == 0, self.log

    def kill(self) -> None:
        assert self.process
        self.process.kill()
        self.process.wait()
        self.process = None

    @property
    def log(self) -> str:
        return self.log_path.read_text(errors="replace") if self.log_path.exists() else ""

    def status(self) -> Any:
        done = subprocess.run(self.backtrail.command("status", "--json"), env=self.backtrail.environment,
                              stdout=subprocess.PIPE, timeout=120)
        return json.loads(done.stdout)

    def rule(self, name: str) -> Any:
        (rule,) = (rule for rule in self.status()["triggers"] if rule["name"] == name)
        return rule

    def trigger(self, *arguments: str) -> int:
        return int(self.backtrail.run("trigger", "--wait", *arguments).stdout)

    def sessions(self) -> list[int]:
        return sorted(int(path.stem) for path in self.backtrail.store.glob("*.raw"))

    def triggers(self, session: int) -> list[dict[str, Any]]:
        """The triggers of a session, once there is one and it is decoded."""
        eventually(lambda: f"session {session} is decoded" in self.log or f"session {session} could not" in self.log)
        return self.backtrail.sql(session, "SELECT * FROM triggers")


def may_trace() -> bool:
    return os.geteuid() == 0 and Path("/proc/sys/kernel/perf_event_paranoid").exists()
