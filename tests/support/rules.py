"""Rules, and the processes that fire them."""

import subprocess
from pathlib import Path
from typing import Any

import pytest

from support.daemon import Daemon
from support.programs import Argument

needs_uprobes = pytest.mark.skipif(not Path("/sys/bus/event_source/devices/uprobe").exists(), reason="no uprobes")


def start(daemon: Daemon, *command: Argument) -> "subprocess.Popen[str]":
    return subprocess.Popen([str(word) for word in command], env=daemon.backtrail.environment, text=True,
                            stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def run(daemon: Daemon, *command: Argument) -> Any:
    """Returns the finished process, with what it printed as `output`."""
    process: Any = start(daemon, *command)
    process.output = process.communicate()[0]
    return process


def only_trigger(daemon: Daemon, session: int) -> dict[str, Any]:
    (trigger,) = daemon.triggers(session)
    return trigger


def function_rule(image: Path, name: str = "handle_request", **more: str) -> dict[str, Any]:
    return {"name": "f", "function": {"image": str(image), "name": name, **more}, "limit": "none"}
