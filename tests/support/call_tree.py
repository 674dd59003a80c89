"""A session's calls, as stacks."""

from collections import Counter
from typing import Any

from support.programs import Argument, Backtrail

TAIL, NO_ENTRY, NO_EXIT, EXCEPTION, SIGNAL, UNWOUND, SUSPENDED, RESUMED, KERNEL = (1 << bit for bit in range(9))
BRIDGED, FROM_STACK, LOOP, BINDING, PROBE = (1 << bit for bit in range(11, 16))

Call = dict[str, Any]


def assert_well_nested(backtrail: Backtrail, session: Argument) -> None:
    """No negative duration, no child outside its parent, and ids in the order of entry."""
    bad = backtrail.sql(session, """
        WITH c AS MATERIALIZED (SELECT * FROM calls)
        SELECT c.*, p.start_ns AS parent_start, p.duration_ns AS parent_duration
        FROM c LEFT JOIN c AS p ON p.id = c.parent_id
        WHERE c.duration_ns < 0 OR c.on_cpu_ns < 0 OR c.on_cpu_ns > c.duration_ns
           OR (c.parent_id IS NULL) != (c.depth = 0) OR p.id >= c.id OR p.depth != c.depth - 1
           OR p.thread_id != c.thread_id OR c.instructions > p.instructions
           OR c.start_ns < p.start_ns OR c.start_ns + c.duration_ns > p.start_ns + p.duration_ns LIMIT 3""")
    assert not bad, bad
    totals = backtrail.sql(session, """
        SELECT (SELECT total(instructions) FROM streams) AS streams,
               (SELECT total(instructions) FROM threads) AS threads,
               (SELECT total(self_instructions) FROM functions) AS functions,
               (SELECT total(instructions) FROM calls WHERE depth = 0) AS roots""")[0]
    assert len(set(totals.values())) == 1, totals


def assert_no_call_is_invented(backtrail: Backtrail, session: Argument) -> None:
    """Each call begins with an instruction of its own, or has a gap, a fault or an interrupt in its place.

    One whose entry was not seen may begin within a callee.
    """
    idle = backtrail.sql(session, f"""
        WITH c AS (SELECT id, thread_id, function_id, flags, instructions, start_instruction,
                          lead(parent_id) OVER next = id AND lead(start_instruction) OVER next = start_instruction
                              AS begins_in_callee
                   FROM calls WINDOW next AS (ORDER BY id))
        SELECT c.*, (SELECT name FROM functions WHERE id = c.function_id) AS function FROM c
        WHERE (instructions = 0 OR begins_in_callee) AND NOT flags & {EXCEPTION}
          AND (thread_id, start_instruction) NOT IN (SELECT thread_id, at_instruction FROM gaps WHERE thread_id)
          AND NOT (begins_in_callee IS TRUE AND (
              SELECT iif(flags & {EXCEPTION}, function != '[syscall]', c.flags & {NO_ENTRY | RESUMED})
              FROM calls WHERE id = c.id + 1)) LIMIT 3""")
    assert not idle, idle


def assert_totals_agree(backtrail: Backtrail, session: Argument) -> None:
    """`functions` counts and adds up what `calls` has, and each gap lies between the calls that it names."""
    stack: list[int] = []
    found: dict[int, list[int]] = {}
    for call in backtrail.sql(session, "SELECT function_id, depth, flags, instructions, duration_ns FROM calls"):
        del stack[call["depth"]:]
        totals = found.setdefault(call["function_id"], [0, 0, 0])
        totals[0] += not call["flags"] & (NO_ENTRY | RESUMED)
        if call["function_id"] not in stack:
            totals[1] += call["instructions"]
            totals[2] += call["duration_ns"]
        stack.append(call["function_id"])
    assert found == {row["id"]: [row["calls"], row["total_instructions"], row["total_ns"]]
                     for row in backtrail.sql(session, "SELECT * FROM functions") if row["id"] in found}
    assert not backtrail.sql(session, """
        SELECT gaps.* FROM gaps JOIN calls ON calls.id IN (next_call_id - 1, next_call_id)
        WHERE calls.thread_id = gaps.thread_id AND iif(calls.id = next_call_id, start_instruction < at_instruction,
                                                       start_instruction > at_instruction)""")


class CallTree:
    """The calls of the threads with one name."""

    def __init__(self, backtrail: Backtrail, session: Argument, comm: str):
        rows = backtrail.sql(session, f"""SELECT id, parent_id, function, flags, cpu, duration_ns, on_cpu_ns FROM calls
                                          WHERE thread_id IN (SELECT id FROM threads WHERE comm = '{comm}')""")
        self.calls: dict[int, Call] = {row["id"]: row for row in rows}

    def named(self, name: str) -> list[Call]:
        return [call for call in self.calls.values() if call["function"] == name]

    def children(self, parent: Call) -> list[Call]:
        return [call for call in self.calls.values() if call["parent_id"] == parent["id"]]

    def stack(self, call: Call) -> str:
        """From main, or else from the root, down to the call."""
        names = [call["function"]]
        while call["parent_id"] and names[-1] != "main":
            call = self.calls[call["parent_id"]]
            names.append(call["function"])
        return " ".join(reversed(names))

    def stacks(self, name: str, under: str = "") -> Counter[str]:
        """The stacks on which a function was called, of those that hold `under`."""
        return Counter(stack for stack in map(self.stack, self.named(name)) if not under or under in stack.split())
