"""Reading the configuration: what people type, and what they get wrong."""

import subprocess

import pytest

from support.programs import TOP

EXAMPLE = """\
capture: {sink: auto, cpus: all, memory: 256M, kernel: true}    # sink: auto, trbe or etr
store: {max_size: 10%, keep_free: 15%, max_age: 14d}            # sizes also in bytes: 20G
triggers:
  - name: crash
    signal: [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT]
  - name: slow-request
    function: {image: /usr/bin/server, name: handle_request, slower_than: 20ms}
    limit: 3/h
  - name: memory-stall
    pressure: {resource: memory, stall: 150ms, window: 2s}
"""


@pytest.fixture
def check(backtrail, tmp_path):
    def run(text):
        (tmp_path / "c.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return subprocess.run([backtrail.programs / "backtraild", "--check-config", "--config", "c.yaml"], cwd=tmp_path,
                              env=backtrail.environment, capture_output=True, text=True, timeout=60)
    return run


VALID = {
    "example": (EXAMPLE, 3),
    "shipped": ((TOP / "conf/backtrail.yaml").read_text(), 2),
    "empty": ("", 2),
    "only comments": ("# nothing\n\n---\n", 2),
    "windows": (b"\xef\xbb\xbf" + EXAMPLE.replace("\n", "\r\n").encode(), 3),
    "utf-16": (EXAMPLE.encode("utf-16"), 3),
    "letter case": ("Capture: {Sink: TRBE, Kernel: No, MEMORY: 64 MiB}\nstore: {Max-Age: 2 Days}", 2),
    "empty sections": ("capture:\nstore:\ntriggers:\n", 2),
    "no rules": ("triggers: []", 0),
    "one for a list": ("triggers: {signal: segv}", 1),
    "signals": ("triggers: [{signal: [Abrt, sigterm, 7]}, {signal: 34}]", 2),
    "signals without brackets": ("triggers:\n- signal: SIGSEGV, bus", 1),
    "names": ("triggers:\n- signal: segv\n  process: kworker/0:1, Web Content,\n  unit: a, b\n  cgroup: /a, /b", 1),
    "sizes": ("store: {max_size: 1048576, keep_free: 0}\nhistory: {image_quota: 0, max_image_size: 512B}", 2),
    "emoji": ("triggers: {name: \U0001f468\u200d\U0001f3a8, timer: 1h}", 1),
    "cpus": ("capture: {cpus: [0-3, 8, '10, 12']}", 2),
    **{f"awake {word}": (f"capture: {{keep-awake: {word}, guests: yes}}", 2) for word in ("Auto", "true", "OFF")},
    **{f"timestamps {rate}": (f"capture: {{timestamps: {rate}}}", 2) for rate in ("auto", "Dense", "sparse", "OFF")},
    "unit scope": ("capture: {Scope: {Unit: nginx}}", 2),
    "cgroup scope": ("capture:\n  scope:\n    cgroup: /sys/fs/cgroup/kubepods.slice/", 2),
    "no scope": ("capture: {scope: none}", 2),
    "rates": ("limits: {overall: none}\ntriggers: [{timer: 1h, limit: 10 per minute}, {timer: 1s, limit: 1/10m}]", 2),
    **{f"overhead of {share}": (f"triggers:\n- function: {{image: /a, name: f}}\n  max_overhead: {share}", 1)
       for share in ("10%", "10 %", "0.5%", ".5 percent", "100%", "none", "Off")},
    "overhead within": ("triggers: {function: {image: /a, name: f, Max-Overhead: 2%}}", 1),
    "aliases": ("triggers: [{signal: &fatal [segv, bus], process: a}, {signal: *fatal, unit: b}]", 2),
}


@pytest.mark.parametrize("text, rules", VALID.values(), ids=VALID)
def test_accepts(check, text, rules):
    done = check(text)
    assert (done.returncode, done.stderr) == (0, "")
    assert f"with {rules} rule" in done.stdout


MISTAKES = {
    "misspelt key": ("capture:\n  memroy: 1G", "2:3: unknown key 'memroy' in capture; did you mean 'memory'?"),
    "misspelt section": ("trigers: []", "1:1: unknown key 'trigers' in the top level; did you mean 'triggers'?"),
    "far from any key": ("store: {zzzzzz: 1}", "1:9: unknown key 'zzzzzz' in store; the choices are max_size,"),
    "repeated key": ("store:\n  max_age: 1d\n  MAX-AGE: 2d",
                     "3:3: repeated key 'max_age'; it was first given on line 2"),
    "minutes or months": ("store: {max_age: 1M}", "1:18: max_age: '1M' is ambiguous"),
    "no-break space": ("store:\n  max_age:\u00a01d\n  max_size: 1G",
                       "3:11: mapping values are not allowed in this context (line 2 has a no-break space"),
    "repeated name": ("triggers:\n- {name: a, timer: 1h}\n- {name: a, timer: 2h}", "3:10: there is already a rule"),
    "timestamps": ("capture: {timestamps: often}", "1:23: "),
    "keep_awake": ("capture: {keep_awake: often}", "1:23: keep_awake takes auto, true or false"),
    **{f"scope of {scope}": (f"capture: {{scope: {scope}}}",
                             f"1:{column}: a scope is one unit or cgroup, since a CPU has one trace event;"
                             " put several units in a slice")
       for scope, column in (("[{unit: a}, {unit: b}]", 18), ("{unit: [a, b]}", 25), ("{unit: 'a, b'}", 25),
                             ("{cgroup: /a*}", 27), ("{unit: a, cgroup: /b}", 36))},
    "bare scope": ("capture: {scope: nginx}", "1:18: scope takes {unit: NAME} or {cgroup: PATH}"),
    "size": ("capture: {memory: lots}", "1:19: memory: "),
    "no unit": ("capture: {memory: 256}", "1:19: memory needs a unit, such as 256M or 256G"),
    "too small": ("capture: {memory: 256B}", "1:19: memory must be at least 64 KiB"),
    **{f"no unit for {key}": (f"{section}:\n  {key}:\n    {number}", f"3:5: {key} needs a unit")
       for section, key, number in [("store", "max_size", 20), ("store", "keep_free", 15), ("limits", "daily_bytes", 8),
                                    ("history", "image_quota", 2), ("history", "max_image_size", 512),
                                    ("history", "max_jit_size", 64), ("history", "max_log_size", 1048575)]},
    "no budget": ("limits: {daily_bytes: 0}", "1:23: a daily_bytes of 0 would let no rule fire"),
    "duration": ("store: {max_age: 14}", "1:18: max_age: "),
    "percentage": ("store: {keep_free: 150%}", "1:20: keep_free takes a size, or from 0% to 100%"),
    "choice": ("capture: {sink: trb}", "1:17: unknown sink 'trb'; did you mean 'trbe'?"),
    "boolean": ("capture: {kernel: maybe}", "1:19: kernel takes true or false"),
    "cpus": ("capture: {cpus: 3-1}", "1:17: cpus: '3-1' is no list of CPUs"),
    "signal": ("triggers: [{signal: [segv, sigsegf]}]", "1:28: unknown signal 'sigsegf'; did you mean 'SIGSEGV'?"),
    "rate": ("triggers: [{timer: 1h, limit: 3}]", "1:31: limit takes a count"),
    "no kind": ("triggers:\n- name: a", "2:3: a rule needs one of signal, function"),
    "two kinds": ("triggers: [{signal: segv, timer: 1h}]", "1:34: a rule waits for one kind of event"),
    "missing key": ("triggers: [{function: {name: f}}]", "1:23: function needs 'image'"),
    "relative path": ("triggers: [{function: {image: a, name: f}}]", "1:31: image must be an absolute path"),
    **{f"overhead of {share}": (f"triggers:\n- function: {{image: /a, name: f}}\n  max_overhead: {share}",
                                "3:17: max_overhead takes a percentage")
       for share in ("10", "0.1", "0%", "-1%", "101%", "1,5%", "nan%", "10ms")},
    "overhead twice": ("triggers:\n- function: {image: /a, name: f, max_overhead: 1%}\n  max_overhead: 2%",
                       "3:17: max_overhead is given twice"),
    "overhead of a timer": ("triggers: [{timer: 1h, max_overhead: 1%}]", "1:38: 'max_overhead' does not apply"),
    "narrowing": ("triggers: [{timer: 1h, process: a}]", "1:33: 'process' does not apply to a timer rule"),
    "path for a process": ("triggers:\n- signal: segv\n  process: nginx, /usr/bin/server",
                           "3:12: process takes a name, not the path '/usr/bin/server'; write 'server'"),
    "path for a unit": ("triggers: [{unit_failed: /etc/a.service}]", "1:26: unit_failed takes a name, not the path"),
    "units without commas": ("triggers: [{signal: segv, unit: a b}]", "1:33: 'a b' is no unit; put commas"),
    "only a comma": ("triggers: [{signal: segv, cgroup: ','}]", "1:35: cgroup takes 1 to 256 names"),
    "stall": ("triggers: [{pressure: {stall: 3s, window: 2s}}]", "1:31: stall cannot be longer than its window"),
    "tracepoint": ("triggers: [{tracepoint: ../x}]", "1:25: '..:x' is no tracepoint"),
    "pattern": ("triggers: [{journal: '('}]", "1:22: "),
    "list for a value": ("capture: {memory: [1G]}", "1:19: memory takes one value, not a list"),
    "value for a mapping": ("capture: fast", "1:10: capture takes keys and values"),
    "tab": ("capture:\n\tmemory: 1G", "2:1: YAML is indented with spaces, not tabs"),
    "syntax": ("capture: {memory: 1G\nstore: {}", "2:6: "),
    "not utf-8": (b"# ok\n# caf\xe9 x\n", "2:"),
    "two documents": ("store: {}\n---\nstore: {}", "2:1: a second YAML document"),
    "size limit": ("#" * (256 * 1024 + 1), "1:1: larger than the limit of 256 KiB"),
    "nesting limit": ("[" * 100_000, "1:17: nested more than 16 levels deep"),
    "alias limit": ("a: &a [x]\nb: [" + "*a," * 101 + "]", "2:305: more than 100 aliases"),
    "alias cycle": ("triggers: &a [*a]", "1:11: a rule takes keys and values"),
    "rule limit": ("triggers:\n" + "- {timer: 1h}\n" * 65, "66:3: more than 64 rules"),
}


@pytest.mark.parametrize("text, message", MISTAKES.values(), ids=MISTAKES)
def test_refuses(check, text, message):
    done = check(text)
    assert done.returncode == 1
    assert done.stderr.startswith(f"c.yaml:{message}"), done.stderr


def test_names_are_split_at_commas(daemon, service):
    daemon.start(triggers={"name": "crash", "signal": "segv", "cgroup": "/nowhere, /",
                           "process": f"nginx, [{service.name[0]},_]{service.name[1:]} ,redis"})
    subprocess.run([service, "crash"], env=daemon.backtrail.environment)
    assert [trigger["rule"] for trigger in daemon.triggers(1)] == ["crash"]


def test_a_missing_file_is_an_error_only_if_it_was_named(backtrail):
    done = subprocess.run([backtrail.programs / "backtraild", "--check-config", "--config", "/no/such.yaml"],
                          capture_output=True, text=True)
    assert done.returncode == 1 and "/no/such.yaml: No such file" in done.stderr


def test_wrong_usage(backtrail):
    assert subprocess.run([backtrail.programs / "backtraild", "--stor"], capture_output=True).returncode == 2
