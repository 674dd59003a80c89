"""Pushes of a store and of one ten times its size, to a ClickHouse of two shards."""

import shutil
import tempfile
from pathlib import Path

from bench.bench_decode import Cost, measure, row
from support import fleet
from support.clickhouse import SERVER, Cluster
from support.programs import Backtrail, build

HOSTS, SMALL, LARGE = 10, 2_000, 20_000


def push_twice(cluster: Cluster, builds: Backtrail, store: Path, sessions: int) -> list[Cost]:
    client = fleet.pusher(builds.programs, store)
    fleet.generate(builds, client, HOSTS, sessions)
    cluster.reset()
    costs = [measure([*client.command("push", "--url", cluster.url)], client.environment) for _ in range(2)]
    assert cluster.count("") == sessions
    shutil.rmtree(store)
    return costs


def main(scratch: Path) -> None:
    if not SERVER.exists():
        print("pushes are skipped: Debian 12 has ClickHouse, and 13 does not")
        return
    builds = Backtrail(build("native"), scratch / "builds")
    fleet.load_builds(builds)
    with Cluster(scratch) as cluster:
        (small, small_idle), (large, large_idle) = (push_twice(cluster, builds, scratch / str(sessions), sessions)
                                                    for sessions in (SMALL, LARGE))
    print(f"Pushing {LARGE:,} sessions, against {SMALL:,}")
    for what, more, fewer in (("elapsed", large.wall, small.wall), ("the client's CPU time", large.cpu, small.cpu),
                              ("the same, with nothing new", large_idle.cpu, small_idle.cpu)):
        row(what, f"{more:.2f} s", f"{fewer:.2f} s", more / fewer, "about 10")
    row("peak memory", f"{large.peak_mib:.0f} MiB", f"{small.peak_mib:.0f} MiB", large.peak_mib / small.peak_mib,
        "at most 2")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory))
