"""The right code at the right address at the right time. The scripts in workloads/history make the changes."""

import shutil
import sqlite3
import subprocess
from functools import cached_property
from pathlib import Path

import pytest

from support import store_audit
from support.board import Board
from support.history_programs import build_programs
from support.programs import TOP, Backtrail, build

EXCEPTION = 1 << 3
LATE_CODE = 1 << 10
CONTEXT_IDS = 0xc0  # in TRCCONFIGR
HERE = "/tmp/work"
CONTAINER = "%064d" % 7


def guest_root():
    return Path(subprocess.run([TOP / "tests/board/build", "--sysroot"], check=True, text=True,
                               stdout=subprocess.PIPE).stdout.strip())


class Session:
    def __init__(self, backtrail, id):
        self.backtrail, self.id = backtrail, id

    def sql(self, query):
        return self.backtrail.sql(self.id, query)

    def column(self, query):
        return [value for row in self.sql(query) for value in row.values()]

    def counts(self, *names):
        found = {row["name"]: row["calls"] for row in self.sql(
            f"SELECT name, sum(calls) AS calls FROM functions WHERE name IN ({quoted(names)}) GROUP BY name")}
        return [found.get(name, 0) for name in names]

    def threads(self, function):
        """The threads that called a function, in the order of their first calls."""
        return self.sql(f"""SELECT threads.* FROM calls JOIN threads ON threads.id = thread_id
                            WHERE function = '{function}' GROUP BY thread_id ORDER BY min(start_ns)""")

    def thread(self, function):
        (thread,) = self.threads(function)
        return thread

    def gaps(self, comm):
        return set(self.column(f"""SELECT reason FROM gaps JOIN threads ON threads.id = thread_id
                                   WHERE comm = '{comm}'"""))

    def maps_warning(self, at):
        return self.backtrail.run("maps", self.id, f"--at={at}ns").stderr

    def callers(self, function):
        """Calls of a function by (caller's name, whether the caller's code was read late)."""
        return {(row["caller"], bool(row["late"])): row["calls"] for row in self.sql(f"""
            SELECT parent.function AS caller, parent.flags & {LATE_CODE} AS late, count(*) AS calls
            FROM calls JOIN calls AS parent ON parent.id = calls.parent_id
            WHERE calls.function = '{function}' GROUP BY 1, 2""")}


def quoted(names):
    return ", ".join(f"'{name}'" for name in names)


class Run:
    """One script's run on the board, and its store."""

    def __init__(self, programs, directory, script, *options):
        self.board, self.decoded, self.imports = Board(directory), set(), {}
        shutil.copytree(programs, self.board.files, dirs_exist_ok=True)
        self.board.run(f". ./{script}", *options)
        self.backtrail = self.board.backtrail

    def session(self, name):
        id = self.board.session(name)
        if id not in self.decoded:
            self.backtrail.run("decode", id)
            self.decoded.add(id)
        return Session(self.backtrail, id)

    @cached_property
    def symfs(self):
        symfs = self.board.share / "symfs"
        shutil.copytree(self.board.files, symfs / HERE[1:])
        (symfs / "usr").symlink_to(guest_root() / "usr")
        for dump in self.board.results.glob("jit-*.dump"):
            shutil.copy(dump, symfs / "tmp")
        for program in self.board.files.glob("in_place_*"):
            notes = subprocess.run(["readelf", "-n", program], check=True, text=True, stdout=subprocess.PIPE).stdout
            build_id = notes.split("Build ID: ")[1].split()[0]
            (symfs / ".build-id" / build_id[:2]).mkdir(parents=True, exist_ok=True)
            shutil.copy(program, symfs / ".build-id" / build_id[:2] / build_id[2:])
        return symfs

    def imported(self, name):
        if name not in self.imports:
            self.imports[name] = self.backtrail.import_(self.board.results / f"{name}.data", "--symfs", self.symfs)
        return Session(self.backtrail, self.imports[name])


@pytest.fixture(scope="module")
def guest_programs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("history") / "programs"
    build("arm64")
    build_programs(directory)
    shutil.copy(guest_root().parent / "kernel-6.12/modules/coresight-funnel.ko", directory)
    return directory


@pytest.fixture(scope="module")
def user(guest_programs, tmp_path_factory):
    return Run(guest_programs, tmp_path_factory.mktemp("user"), "user.sh")


@pytest.fixture(scope="module")
def kernel(guest_programs, tmp_path_factory):
    return Run(guest_programs, tmp_path_factory.mktemp("kernel"), "kernel.sh", "--kaslr",
               "--cpus", "3", "--clocks", "0,stuck,0", "--no-context", "2")


@pytest.fixture(scope="module")
def changes(user):
    return user.session("changes")


@pytest.fixture(scope="module", params=["live", "imported", "no context ids"])
def processes(request):
    """A session in which processes.sh ran."""
    if request.param == "no context ids":
        return request.getfixturevalue("kernel").session("cpu2")
    user = request.getfixturevalue("user")
    return user.session("changes") if request.param == "live" else user.imported("trbe")


def test_libraries_take_turns_at_one_address(user, kernel):
    sessions = [user.session("changes"), user.session("etr"), user.imported("trbe"), user.imported("etr"),
                kernel.session("cpu2")]
    assert [session.counts("a_step", "b_step") for session in sessions] == [[150, 200]] * len(sessions)


def test_libraries_take_a_thousand_turns(changes):
    assert changes.counts("odd_step", "even_step") == [3000, 4000]


@pytest.mark.long
def test_libraries_take_a_thousand_turns_on_an_etr_and_in_imports(guest_programs, tmp_path):
    run = Run(guest_programs, tmp_path, "loops.sh")
    sessions = [run.session("loop"), run.imported("trbe"), run.imported("etr")]
    assert [session.counts("odd_step", "even_step") for session in sessions] == [[3000, 4000]] * len(sessions)


def test_only_code_that_cannot_be_known_is_a_gap(changes):
    assert set(changes.column("""SELECT comm FROM gaps JOIN threads ON threads.id = thread_id
                                 WHERE reason != 'unseen'""")) <= {"vanished", "large", "jit", "luajit"}


def test_a_session_holds_only_the_files_of_processes_in_its_trace(user):
    def held(session):
        images = user.backtrail.store / f"{user.board.session(session)}.images"
        return [name for name in ("launched", "spawned", "recent")
                if (images / store_audit.name_of((user.board.files / name).read_bytes())).exists()]

    assert held("wrapped") == ["recent"] and held("etr") == []
    for name in "changes", "etr", "old", "wrapped":
        assert user.session(name).column("SELECT path FROM images WHERE problem LIKE '%left out%'") == []


def test_a_file_too_large_to_copy_is_decoded_while_it_is_in_place(user):
    assert user.board.json("calls_in_place") == [{"calls": 36}]
    assert "large_step" in user.board.output("insns_in_place")
    assert user.board.status("insns_changed") == 1 and "cannot be read there now" in user.board.errors("insns_changed")


def test_maps_shows_an_address_space_as_it_was(changes):
    pid = changes.thread("a_step")["pid"]
    for function, library in ("a_step", "liba.so"), ("b_step", "libb.so"):
        (at,) = changes.column(f"SELECT min(start_ns) FROM calls WHERE function = '{function}'")
        listed = changes.backtrail.json("maps", changes.id, "--pid", pid, f"--at={at}ns")
        assert {row["path"] for row in listed if row["path"].startswith(HERE)} == \
            {f"{HERE}/reload", f"{HERE}/{library}"}


def test_exec_keeps_the_thread_and_changes_its_code(processes):
    assert processes.counts("before_exec", "execed_step") == [11, 21]
    assert processes.thread("before_exec") == processes.thread("execed_step")
    assert processes.thread("execed_step")["comm"] == "execed"


def test_exec_from_a_thread_that_is_not_the_leader(processes):
    before = processes.thread("before_thread_exec")
    assert processes.counts("before_thread_exec", "thread_execed_step") == [12, 22]
    assert before["tid"] != before["pid"] == processes.thread("thread_execed_step")["pid"]


def test_fork_vfork_and_spawn(processes):
    assert processes.counts("in_child", "in_parent", "in_vfork", "vforked_step", "after_spawn", "spawned_step") == \
        [13, 14, 15, 23, 16, 24]
    assert processes.thread("in_child")["pid"] != processes.thread("in_parent")["pid"]
    assert processes.thread("in_vfork") == processes.thread("vforked_step")
    assert processes.thread("after_spawn")["pid"] != processes.thread("spawned_step")["pid"]


def test_a_thread_id_is_reused(processes):
    first, second = processes.thread("first_owner_step"), processes.thread("second_owner_step")
    assert processes.counts("first_owner_step", "second_owner_step") == [25, 25]
    assert [(thread["tid"], thread["comm"]) for thread in (first, second)] == \
        [(5000, "first_owner"), (5000, "second_owner")]


def test_a_process_from_before_the_daemon(changes):
    assert changes.counts("after_waiting") == [19]
    pid = changes.thread("after_waiting")["pid"]
    assert changes.column(f"SELECT DISTINCT build_id FROM mappings WHERE path = '{HERE}/lives' AND pid = {pid}") == \
        changes.column(f"SELECT DISTINCT build_id FROM mappings WHERE path = '{HERE}/lives' AND pid != {pid}")


def test_a_thread_renames_itself(processes):
    assert processes.counts("under_old_name", "under_new_name") == [17, 18]
    assert processes.thread("under_old_name") == processes.thread("under_new_name")
    assert processes.thread("under_new_name")["comm"] == "new name"


FILES = {"deleted_step": 26, "renamed_old_step": 27, "renamed_new_step": 27, "in_place_old_step": 28,
         "in_place_new_step": 28, "no_id_old_step": 29, "no_id_new_step": 29, "from_memfd_step": 30}


def test_files_that_were_deleted_or_replaced(changes):
    assert changes.counts(*FILES) == list(FILES.values())
    assert changes.column("SELECT DISTINCT image FROM functions WHERE name LIKE 'in_place_%'") == [f"{HERE}/in_place"]


def test_two_files_with_one_path_in_an_import(user):
    assert user.imported("trbe").counts("in_place_old_step", "in_place_new_step") == [28, 28]


def test_a_bundle_needs_none_of_them(changes, tmp_path):
    elsewhere = Backtrail(build("native"), tmp_path / "store")
    changes.backtrail.run("export", changes.id, "--format", "bundle", "-o", tmp_path / "bundle")
    copy = Session(elsewhere, elsewhere.import_(tmp_path / "bundle"))
    elsewhere.run("decode", copy.id)
    assert copy.counts(*FILES) == list(FILES.values())
    assert copy.callers("from_second_dumped") == changes.callers("from_second_dumped")


def test_files_that_could_not_be_kept_are_gaps_until_they_are_supplied(user, changes, tmp_path):
    assert changes.counts("vanished_step", "large_step") == [0, 0]
    assert "missing-image" in changes.gaps("vanished") & changes.gaps("large")
    shown = changes.backtrail.run("show", changes.id).stdout
    assert f"{HERE}/vanished is missing (it was gone" in shown and f"{HERE}/large is missing (it is too large" in shown

    shutil.copytree(changes.backtrail.store, tmp_path / "store")
    later = Session(Backtrail(build("native"), tmp_path / "store"), changes.id)
    later.backtrail.run("decode", later.id, "--symfs", user.symfs)
    assert later.counts("vanished_step", "large_step", *FILES) == [35, 36, *FILES.values()]


def test_a_container(changes):
    thread = changes.thread("contained_step")
    assert changes.counts("contained_step", "deleted_twin_step") == [40, 0]
    assert (thread["cgroup"], thread["unit"], thread["container"]) == \
        (f"/system.slice/docker-{CONTAINER}.scope", f"docker-{CONTAINER}.scope", CONTAINER)
    assert thread["pid"] != 1


@pytest.mark.long
def test_a_brief_service_has_its_unit_in_a_storm(guest_programs, tmp_path):
    session = Run(guest_programs, tmp_path, "launches.sh").session("launches")
    assert [thread["unit"] for thread in session.threads("launched_step")] == ["brief.service"] * 6


def test_a_filesystem_that_was_unmounted(changes):
    assert changes.counts("on_disk_step") == [34]


def test_jit_code_is_named_by_its_perf_map_and_flagged(changes):
    assert changes.callers("from_mapped") == {("mapped code", True): 2 * 41}


def test_jit_code_that_was_rewritten_is_flagged_or_a_gap(changes):
    assert changes.callers("from_replacement") == {("replacement", True): 3 * 43}
    assert all(late for _, late in changes.callers("from_replaced"))
    assert changes.counts("from_replaced") == [42] or "mismatch" in changes.gaps("jit")


def assert_dumped(session):
    assert session.callers("from_first_dumped") == {("first dumped", False): 44}
    assert session.callers("from_second_dumped") == {("second dumped", False): 3 * 45}


def test_jit_code_that_was_rewritten_is_exact_with_a_jitdump(changes):
    assert_dumped(changes)


def test_a_jitdump_in_an_import(user):
    assert_dumped(user.imported("trbe"))


def test_luajit(changes):
    compiled = sum(calls for (caller, late), calls in changes.callers("lua_step").items()
                   if late and caller.startswith("TRACE_"))
    assert 4999 <= compiled <= changes.counts("lua_step")[0] <= 15000


def test_lost_records_are_a_gap_until_proc_is_scanned(user):
    loss = user.session("etr")
    thread = loss.threads("even_step")[-1]
    assert loss.sql(f"""SELECT function, count(*) AS calls FROM calls WHERE thread_id = {thread['id']}
                        AND function IN ('odd_step', 'even_step') GROUP BY 1 ORDER BY 2""") == \
        [{"function": "odd_step", "calls": 31}, {"function": "even_step", "calls": 33}]
    (lost_at,) = loss.column(f"""SELECT max(from_ns) FROM gaps
                                 WHERE thread_id = {thread['id']} AND reason = 'lost-sideband'""")
    assert "lost-sideband" in loss.maps_warning(lost_at) and not loss.maps_warning(0)


def test_trace_older_than_the_log(user):
    old = user.session("old")
    assert old.counts("too_old_step", "recent_step") == [0, 38]
    (oldest,) = old.column("SELECT min(from_ns) FROM gaps WHERE reason = 'before-history'")
    assert "before-history" in old.maps_warning(oldest) and not old.maps_warning(0)


@pytest.fixture(scope="module")
def in_kernel(kernel):
    return kernel.session("kernel")


def test_the_kernel_as_it_runs(kernel, in_kernel):
    stext = int(kernel.board.read("stext").split()[0], 16)
    assert stext != 0xffff800080010000, "KASLR is off"
    assert in_kernel.column("SELECT printf('%x', start_address) FROM mappings WHERE path = '[kernel]'") == \
        [f"{stext:x}"]
    assert in_kernel.counts("after_system_call") == [53]
    assert in_kernel.counts("__arm64_sys_getppid") == [53]
    assert not in_kernel.gaps("kernel") & {"mismatch", "unmapped", "missing-image"}


def test_kernel_text_that_is_patched_within_the_window(kernel):
    session = kernel.session("patched")
    before, after = session.threads("ask_the_root")
    assert session.counts("after_system_call") == [2 * 53]
    assert session.threads("trace_event_raw_event_kmem_cache_alloc").count(after) == 1
    assert before not in session.threads("trace_event_raw_event_kmem_cache_alloc")
    assert set(session.column(f"""SELECT thread_id FROM gaps WHERE reason = 'mismatch'
                                  AND thread_id IN ({before['id']}, {after['id']})""")) == {before["id"]}


def test_modules(in_kernel):
    images = dict(map(dict.values, in_kernel.sql("SELECT name, image FROM functions")))
    assert (images["ovl_statfs"], images["funnel_probe"]) == ("[overlay]", "[coresight_funnel]")
    assert in_kernel.counts("ovl_statfs") == [55]


def test_bpf_programs(in_kernel):
    assert in_kernel.column("SELECT calls FROM functions WHERE name GLOB 'bpf_prog_*_resident'") == [51]
    assert in_kernel.column("SELECT calls FROM functions WHERE name GLOB 'bpf_prog_*_passing'") == [52]


def test_a_seccomp_filter_is_not_taken_for_the_program_before_it(in_kernel):
    assert in_kernel.column("SELECT calls FROM functions WHERE name GLOB 'bpf_unnamed_*'") == \
        in_kernel.counts("__seccomp_filter") >= [56]


def test_the_vdso(in_kernel):
    thread = in_kernel.thread("read_clocks")
    assert in_kernel.column(f"""
        SELECT count(*) FROM calls JOIN functions ON functions.id = function_id
        WHERE thread_id = {thread['id']} AND image = '[vdso]' AND name LIKE '%clock_gettime'""") == [54]


def test_unchanged_kernel_code_is_stored_once(kernel):
    def contents(name):
        with sqlite3.connect(kernel.backtrail.store / f"{kernel.session(name).id}.raw") as raw:
            return dict(raw.execute("SELECT path, content FROM images WHERE kind IN ('kernel', 'module')"))

    first, second = contents("patched"), contents("kernel")
    assert first["[overlay]"] == second["[overlay]"] and first["[kernel]"] != second["[kernel]"]


def test_unreadable_kernel_text_is_one_gap_for_each_entry(kernel):
    session = kernel.session("unreadable")
    thread = session.threads("make_system_calls")[-1]
    (call,) = session.sql(f"SELECT * FROM calls WHERE function = 'make_system_calls' AND thread_id = {thread['id']}")
    inside = session.sql(f"""SELECT function, parent_id, flags FROM calls WHERE thread_id = {thread['id']}
                             AND start_ns BETWEEN {call['start_ns']} AND {call['start_ns'] + call['duration_ns']}""")
    entries = [row for row in inside if row["flags"] & EXCEPTION]
    gaps = session.column(f"""SELECT reason FROM gaps WHERE thread_id = {thread['id']}
                              AND from_ns BETWEEN {call['start_ns']} AND {call['start_ns'] + call['duration_ns']}""")
    assert [row["parent_id"] for row in inside if row["function"] == "after_system_call"] == [call["id"]] * 53
    assert set(gaps) == {"missing-image"} and len(entries) >= 53
    # The code of BPF programs can be read, so one that runs at a wake-up or a switch divides a gap.
    assert len(gaps) == len(entries) or any(row["function"].startswith("bpf_") for row in inside)
    assert len(entries) <= len(gaps) < 2 * len(entries)
    assert "/proc/kcore is masked" in session.backtrail.run("show", session.id).stdout


def test_a_cpu_without_timestamps_has_estimated_times(kernel):
    session = kernel.session("cpu1")
    assert session.counts("under_old_name", "under_new_name") == [17, 18]
    assert session.thread("under_new_name")["comm"] == "new name"
    assert session.column("SELECT time_source FROM streams ORDER BY cpu") == ["counter", "estimated"]
    assert "estimated" in session.backtrail.run("show", session.id).stdout


@pytest.mark.parametrize("comm, expected", [
    ("reload", {"a_step": 150, "b_step": 200}),
    ("execed", {"before_exec": 11, "execed_step": 21}),
    ("lives", {"in_child": 13, "in_parent": 14}),
    ("second_owner", {"second_owner_step": 25}),
])
def test_a_change_that_estimated_times_cannot_place_is_a_gap(kernel, comm, expected):
    session = kernel.session("cpu1")
    for name, calls in expected.items():
        (found,) = session.counts(name)
        assert found == calls or (found < calls and "ambiguous" in session.gaps(comm))
    assert not session.gaps(comm) & {"mismatch", "unknown-thread", "unmapped"}


def test_a_cpu_without_context_ids_is_traced_without_them(kernel):
    with sqlite3.connect(kernel.backtrail.store / f"{kernel.session('cpu2').id}.raw") as raw:
        assert raw.execute(f"SELECT cpu FROM units WHERE NOT configr & {CONTEXT_IDS}").fetchall() == [(2,)]
