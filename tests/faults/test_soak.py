"""Thousands of triggers while processes come and go."""

import os
import statistics
import subprocess
from pathlib import Path

import pytest

from support import store_audit

TRIGGERS, WINDOW = 2000, 200
MIB = 1 << 20
# The newest session stays whatever its size, and with the files of all that ran it may take 20 MiB.
STORE_SIZE = 150 * MIB


def resources(pid):
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return {"memory": int(status["RssAnon"].split()[0]) * 1024, "threads": int(status["Threads"]),
            "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
            "mappings": len(Path(f"/proc/{pid}/maps").read_text().splitlines())}


@pytest.mark.long
def test_memory_descriptors_and_threads_stay_flat(daemon, service):
    daemon.start(capture={"mode": "sampled", "kernel": False, "memory": "1M"},
                 store={"max_size": STORE_SIZE, "keep_free": 0},
                 history={"image_quota": "4M", "max_age": "5s", "max_jit_size": 0}, counters="cs",
                 limits={"overall": "none", "daily_bytes": "none"},
                 triggers=[{"name": "crash", "signal": "segv", "process": service.name, "limit": "none"}])
    seen = []
    with subprocess.Popen(["sh", "-c", f"while :; do {service} request 5; done"]) as load:
        try:
            for number in range(TRIGGERS):
                if number % 10 == 0:
                    subprocess.run([service, "crash"])
                session = daemon.trigger("--reason", f"number {number}")
                seen.append(resources(daemon.process.pid))
        finally:
            load.kill()
    early, late = ({name: statistics.median(row[name] for row in rows) for name in seen[0]}
                   for rows in (seen[3 * WINDOW:4 * WINDOW], seen[-WINDOW:]))
    print(f"after {4 * WINDOW}: {early}\nafter {TRIGGERS}: {late}")
    assert late["memory"] <= early["memory"] + 2 * MIB
    assert all(late[name] <= early[name] + 2 for name in ("threads", "descriptors", "mappings"))
    store = daemon.status()["store"]
    assert session >= TRIGGERS and store["saved"] == session and store["save_failures"] == 0
    assert store["decode_failures"] == 0 and store["bytes"] <= STORE_SIZE
    store_audit.assert_all_whole(daemon.backtrail.store)
