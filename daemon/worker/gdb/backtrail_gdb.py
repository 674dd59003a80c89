"""What `backtrail gdb` loads into gdb: it connects to the worker, and supplies the frames that the trace has."""

import itertools
import os
import re
import struct
import sys
from typing import Any, Iterator, NamedTuple, Optional

import gdb
import gdb.unwinder

DIRECTORY = os.environ["BACKTRAIL_GDB_DIRECTORY"]
# In the function that launch.c calls "[no known caller]".
STACK_END = (1 << 52) + 4
# Trace has no stack pointer, but gdb wants no frame to lie below its callee. No memory is at either address.
INNERMOST, OUTERMOST = 0, 1 << 53
# server.c says why these requests look like memory.
CALLER_WINDOW, CALLER = 1 << 54, struct.Struct("<QQ?")
USERS_WINDOW = 3 << 53
ANCHORED_FRAMES = 256


class Caller(NamedTuple):
    pc: int
    key: int
    is_at_core: bool


class FrameId:
    def __init__(self, sp: int, pc: int, special: Optional[int] = None) -> None:
        self.sp, self.pc = word(sp), word(pc)
        if special is not None:
            self.special = word(special)


def word(number: int) -> Any:
    return gdb.Value(number).cast(gdb.selected_inferior().architecture().integer_type(64, False))


def ask(request: str, *numbers: int) -> str:
    packet = f"qbacktrail.{request}:" + ",".join(f"{number:x}" for number in numbers)
    return str(gdb.selected_inferior().connection.send_packet(packet), "ascii")


def quietly(command: str) -> None:
    gdb.execute(command, to_string=True)


def selected_tid() -> int:
    return int(gdb.selected_thread().ptid[1])


def caller_of(key: int) -> Caller:
    return Caller(*CALLER.unpack(gdb.selected_inferior().read_memory(CALLER_WINDOW + key, CALLER.size)))


def key_of(frame: Any) -> int:
    return int(frame.read_register("frame_key"))


def is_at_core() -> bool:
    return caller_of(key_of(gdb.newest_frame())).is_at_core


def address_of(frame: Any) -> tuple[int, int]:
    """Where gdb has the frame's stack and code. It gives these only as text."""
    found = re.search(r"stack=(0x\w+),code=(0x\w+)", str(frame))
    return (int(found[1], 16), int(found[2], 16)) if found else (0, 0)


def machine_frames() -> Iterator[Any]:
    try:
        frame = gdb.newest_frame()
        while frame:
            if frame.type() not in (gdb.INLINE_FRAME, gdb.TAILCALL_FRAME):
                yield frame
            frame = frame.older()
    except gdb.error:
        return


class TraceUnwinder(gdb.unwinder.Unwinder):
    """At a core, gdb's own unwinders take over if they agree with the trace, since they find the variables.

    The frames that they found keep their addresses at earlier spots, so that gdb knows them again as it steps.
    """

    def __init__(self) -> None:
        super().__init__("backtrail")
        self.anchors: dict[int, dict[int, tuple[int, int]]] = {}  # by tid and key
        self.agreeing: set[int] = set()

    def __call__(self, pending: Any) -> Any:
        if not is_connected():
            return None
        key = key_of(pending)
        caller = caller_of(key)
        if caller.is_at_core and selected_tid() in self.agreeing:
            return None
        found = pending.create_unwind_info(self.identify(key, int(pending.read_register("pc")) == STACK_END))
        found.add_saved_register("pc", word(caller.pc or STACK_END))
        found.add_saved_register("frame_key", word(caller.key))
        return found

    def identify(self, key: int, is_end: bool) -> FrameId:
        anchors = self.anchors.get(selected_tid(), {})
        if key in anchors:
            return FrameId(*anchors[key])
        return FrameId(OUTERMOST if is_end or key < min(anchors, default=0) else INNERMOST, 0, key)

    def compare_with_core(self) -> None:
        tid = selected_tid()
        if tid in self.anchors or not is_at_core():
            return
        anchors = self.anchors[tid] = {}
        self.agreeing.add(tid)
        gdb.invalidate_cached_frames()
        expected = Caller(gdb.newest_frame().pc(), key_of(gdb.newest_frame()), True)
        compared = 0
        for frame in itertools.islice(machine_frames(), ANCHORED_FRAMES):
            if frame.pc() != expected.pc:
                break
            # A thread's first frame may have no address of its own.
            if address_of(frame) not in [(0, 0), *anchors.values()]:
                anchors[expected.key] = address_of(frame)
            expected = caller_of(expected.key)
            compared += 1
        if expected.pc and compared < ANCHORED_FRAMES:
            self.agreeing.remove(tid)
        if "unavailable" in instruction_number():  # it has only a stack, and never moves
            anchors.clear()
        gdb.invalidate_cached_frames()


def is_connected() -> bool:
    return connection is not None and gdb.selected_inferior().connection is connection


def instruction_number() -> str:
    return str(gdb.newest_frame().read_register("instruction"))


def lead() -> None:
    if is_connected():
        ask("lead", selected_tid())


class BeforeFinish(gdb.Command):
    """Leave the frames inside the selected one, since backwards gdb would leave only the innermost."""

    def __init__(self) -> None:
        super().__init__("backtrail-before-finish", gdb.COMMAND_NONE)
        self.was_held_up = False
        gdb.events.stop.connect(self.note_stop)

    def note_stop(self, event: Any) -> None:
        self.was_held_up = isinstance(event, (gdb.BreakpointEvent, gdb.SignalEvent))  # the latter at a gap

    def invoke(self, command: str, _from_tty: bool) -> None:
        lead()
        selected = gdb.selected_frame()
        is_backward = command == "reverse-finish" or gdb.parameter("exec-direction") == "reverse"
        while is_connected() and is_backward and selected.level():
            before = instruction_number()
            gdb.newest_frame().select()
            gdb.execute(f"with suppress-cli-notifications -- {command}")
            if self.was_held_up or not selected.is_valid() or instruction_number() == before:
                gdb.execute("frame")
                raise gdb.GdbError("Stopped before the selected frame was left.")


def tell_breakpoints(_: Any = None) -> None:
    if is_connected():
        addresses = [0, *(place.address for point in gdb.breakpoints() for place in point.locations)]
        gdb.selected_inferior().write_memory(USERS_WINDOW, struct.pack(f">{len(addresses)}Q", *addresses))


def show_arguments(are_known: bool) -> None:
    """Without a stack, each argument in it would be printed as an error."""
    old, new = ("none", "scalars") if are_known else ("scalars", "none")
    if gdb.parameter("print frame-arguments") == old:
        gdb.set_parameter("print frame-arguments", new)


def settle(_: Any = None) -> None:
    if not is_connected():
        return
    has_new_code, remarks = ask("settle").split(",")
    gdb.write(bytes.fromhex(remarks).decode())
    if has_new_code == "1":
        quietly("sharedlibrary")
    if len(gdb.selected_inferior().threads()) > 1:
        quietly("maintenance flush register-cache")  # of those that gdb did not resume
    unwinder.compare_with_core()
    show_arguments(is_at_core())


def compare_threads_with_core() -> None:
    selected = gdb.selected_thread()
    if not is_at_core():
        return
    for thread in gdb.selected_inferior().threads():
        thread.switch()
        unwinder.compare_with_core()
    selected.switch()


def add_names(event: Any) -> None:
    """The worker knows the bounds of a stripped file's functions from its unwind tables."""
    objfile = event.new_objfile
    names = f"{objfile.username}.names"
    if names.startswith(DIRECTORY) and os.path.exists(names) and not any(
            other.owner == objfile for other in gdb.objfiles()):
        objfile.add_separate_debug_file(names)


def check_gdb() -> None:
    if not hasattr(gdb, "BreakpointLocation"):
        raise gdb.GdbError(f"gdb 13 or later is needed, and this is {gdb.VERSION}")
    if "aarch64" not in gdb.architecture_names():
        raise gdb.GdbError("this gdb cannot debug AArch64; Debian's package for that is gdb-multiarch")


def connect() -> Any:
    gdb.events.new_objfile.connect(add_names)
    quietly("set osabi none")  # the list of libraries then comes from the worker, and not from memory
    quietly("set sysroot")
    quietly("set print finish off")  # gdb takes a result that is unavailable for 0
    gdb.set_parameter("debug-file-directory", f"{DIRECTORY}/debug:{gdb.parameter('debug-file-directory')}")
    quietly("file " + re.sub(r"([^\w/-])", r"\\\1", f"{DIRECTORY}/stack-end"))
    quietly('with suppress-cli-notifications -- target remote | exec /bin/sh -c "$BACKTRAIL_GDB_SERVER"')
    quietly("set scheduler-locking step")
    quietly("sharedlibrary")
    return gdb.selected_inferior().connection


def add_hooks() -> None:
    for command in "continue", "until", "advance":
        gdb.execute(f"define hook-{command}\npython lead()\nend")
    BeforeFinish()
    for command in "finish", "reverse-finish":
        gdb.execute(f"define hook-{command}\nbacktrail-before-finish {command}\nend")
    gdb.execute("define hook-quit\nset confirm off\nend")
    for registry in gdb.events.breakpoint_created, gdb.events.breakpoint_modified, gdb.events.breakpoint_deleted:
        registry.connect(tell_breakpoints)
    gdb.events.cont.connect(lambda _: show_arguments(False))
    gdb.events.stop.connect(settle)


connection = None
unwinder = TraceUnwinder()
try:
    check_gdb()
    gdb.unwinder.register_unwinder(None, unwinder)
    connection = connect()
    gdb.invalidate_cached_frames()
    add_hooks()
    compare_threads_with_core()
    settle()
    gdb.execute("frame")
except (gdb.error, gdb.GdbError) as problem:
    print(f"backtrail: {problem}", file=sys.stderr)
    gdb.execute("quit 1")
