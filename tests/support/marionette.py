"""Headless Firefox for Selenium. Debian has no geckodriver, so this speaks Firefox's own protocol, Marionette."""

import atexit
import json
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

PROGRAM = "firefox-esr"
# Port 0 is any free one. No name resolves, so neither the page nor Firefox itself can use the network.
PREFERENCES = {"marionette.port": 0, "network.dns.disabled": True, "network.proxy.type": 0,
               "general.smoothScroll": False}
COMMANDS = {"newSession": "NewSession", "setTimeouts": "SetTimeouts", "setWindowRect": "SetWindowRect",
            "get": "Navigate", "refresh": "Refresh", "getCurrentUrl": "GetCurrentURL", "findElement": "FindElement",
            "w3cExecuteScript": "ExecuteScript", "w3cExecuteScriptAsync": "ExecuteAsyncScript",
            "clickElement": "ElementClick", "sendKeysToElement": "ElementSendKeys", "getElementRect": "GetElementRect",
            "getElementProperty": "GetElementProperty", "actions": "PerformActions", "screenshot": "TakeScreenshot"}


class Marionette:
    """A command executor for selenium.webdriver.Remote."""

    def __init__(self, timeout: float) -> None:
        self.profile = tempfile.TemporaryDirectory()
        home = Path(self.profile.name)
        (home / "user.js").write_text("".join(f'user_pref("{name}", {json.dumps(value)});\n'
                                              for name, value in PREFERENCES.items()))
        self.process = subprocess.Popen([PROGRAM, "--headless", "--marionette", "--no-remote", "--profile", home],
                                        env={"PATH": os.environ["PATH"], "HOME": str(home)},
                                        stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        atexit.register(self.close)
        port = self.await_port(home / "MarionetteActivePort", time.monotonic() + timeout)
        self.stream = socket.create_connection(("127.0.0.1", port), timeout).makefile("rwb")
        self.receive()

    def await_port(self, path: Path, deadline: float) -> int:
        while not (path.exists() and path.read_text()):
            assert self.process.poll() is None and time.monotonic() < deadline, "Firefox did not start"
            time.sleep(0.05)
        return int(path.read_text())

    def receive(self) -> Any:
        length = b""
        while (byte := self.stream.read(1)) != b":":
            assert byte, "Firefox closed the connection"
            length += byte
        return json.loads(self.stream.read(int(length)))

    def execute(self, command: str, parameters: dict[str, Any]) -> dict[str, Any]:
        if command == "quit":
            return {"value": None}
        arguments = {name: value for name, value in parameters.items() if name not in ("sessionId", "capabilities")}
        message = json.dumps([0, 1, f"WebDriver:{COMMANDS[command]}", arguments]).encode()
        self.stream.write(b"%d:%s" % (len(message), message))
        self.stream.flush()
        _, _, error, result = self.receive()
        assert not error, f"{command}: {error['error']}: {error['message']}"
        return result if isinstance(result, dict) and "value" in result else {"value": result}

    def close(self) -> None:
        self.process.terminate()
        self.process.wait()
        self.profile.cleanup()
