"""What a session must say of a run of sleepy.c, natively and on the board."""

from typing import Any

import pytest

from support.programs import TOP, Backtrail

SLEEPY = TOP / "tests/workloads/sampled/sleepy.c"
MS = 1_000_000


class SleepyRun:
    def __init__(self, client: Backtrail, session: int, output: str):
        self.client, self.session = client, session
        self.tids = {line.split()[0]: int(line.split()[1]) for line in output.splitlines()}
        self.took = {line.split()[0]: int(line.split()[2]) for line in output.splitlines()}

    def waits(self, stack: str, role: str = "parked") -> list[dict[str, Any]]:
        return self.client.sql(self.session, "SELECT *, until_ns - from_ns AS length FROM waits"
                               f" WHERE tid = {self.tids[role]} AND stack GLOB '{stack}' ORDER BY from_ns")

    def check_timers_have_no_waker(self) -> None:
        naps = self.waits("main;naps;nap;*nanosleep*")
        assert [nap["waker_tid"] for nap in naps] == [None] * 10
        assert all(10 * MS <= nap["length"] for nap in naps)
        assert sorted(nap["length"] for nap in naps)[5] == pytest.approx(30 * MS, rel=0.2)

    def check_a_lock_names_its_waker(self) -> None:
        (wait,) = self.waits("main;want_lock;*futex*")
        assert wait["waker_tid"] == self.tids["owner"]
        assert 0.6 * self.took["waiter"] < wait["length"] <= 1.001 * self.took["waiter"]
        (holding,) = self.waits("*hold_lock;*nanosleep*", "owner")
        assert wait["from_ns"] < holding["until_ns"] <= wait["until_ns"]

    def check_one_long_sleep_among_short_ones(self) -> None:
        asks = self.waits("main;ask;*read*")
        assert len(asks) < 200 and asks[-1]["length"] > 200 * MS and asks[-1]["waker_tid"] == self.tids["echo"]

    def check_a_sleep_that_goes_on(self) -> None:
        (wait,) = self.waits("main;parked;*pause*")
        assert wait["from_ns"] < 0 and wait["until_ns"] is None and wait["waker_tid"] is None
