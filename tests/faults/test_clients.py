"""Triggers among clients that stall, flood or send garbage. `make bench` times the freeze among them."""

import socket
import subprocess

from support.daemon import eventually
from support.fault_rig import SETTINGS
from support.nuisances import HELLO, connect, nuisances, status_call


def test_the_calls_that_flood_are_real_ones(daemon):
    daemon.start()
    with connect(daemon) as client:
        client.sendall(HELLO)
        assert client.recv(1000).startswith(b"OK")
        client.sendall(status_call(1))
        assert b'"recording"' in client.recv(100, socket.MSG_WAITALL)


def test_triggers_are_served_among_them_and_all_their_descriptors_go(daemon, service):
    def sockets():
        names = subprocess.run(["ls", "-l", f"/proc/{daemon.process.pid}/fd"], capture_output=True).stdout
        return names.count(b"socket")

    daemon.start(capture=SETTINGS["capture"], triggers=[{"name": "crash", "signal": "segv", "process": service.name}])
    before = sockets()
    with nuisances(daemon):
        subprocess.run([service, "crash"])
        assert [trigger["rule"] for trigger in daemon.triggers(1)] == ["crash"]
        assert daemon.trigger() == 2
    eventually(lambda: sockets() <= before)
