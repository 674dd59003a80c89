"""Doctor on copies of /sys and /proc, and on this machine."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.daemon import may_trace

PMU, CPUS, KERNEL = "sys/bus/event_source/devices/cs_etm", "sys/devices/system/cpu", "proc/sys/kernel"
DEVICES, SPE = "sys/bus/coresight/devices", "sys/bus/event_source/devices/arm_spe_0"
EVERY, IPC_LOCK, SYS_ADMIN, LEASE, PERFMON = 2**41 - 1, 1 << 14, 1 << 21, 1 << 28, 1 << 38
no_hardware = pytest.mark.skipif(not may_trace() or Path(f"/{PMU}").exists(),
                                 reason="it needs root, and no trace hardware")

Files = dict[str, object]


def midr(value):
    return {f"{CPUS}/cpu{cpu}/regs/identification/midr_el1": value and f"{value:#018x}" for cpu in (0, 1)}


def capabilities(bits):
    return {"proc/self/status": f"Name:\tbacktrail\nCapPrm:\t{EVERY:016x}\nCapEff:\t{bits:016x}"}


def logged(message):
    return {"dev/kmsg": f"6,1,100,-;Booting Linux\n3,2,200,-;arm_trbe: {message}\n SUBSYSTEM=platform"}


HEALTHY: Files = {
    f"{CPUS}/online": "0-1", **midr(0x410fd4f0), f"{PMU}/type": 9, f"{PMU}/cpu0/nr_addr_cmp": 4,
    f"{PMU}/cpu1/nr_addr_cmp": 4,
    f"{PMU}/sinks/trbe0": "0x1", f"{PMU}/sinks/trbe1": "0x2", f"{DEVICES}/ete0/enable_source": 0,
    **{f"sys/module/{name}/refcnt": 0 for name in ("coresight", "coresight_etm4x", "coresight_trbe")},
    f"{KERNEL}/osrelease": "6.12.9-arm64", f"{KERNEL}/perf_event_paranoid": 3, f"{KERNEL}/kptr_restrict": 1,
    "proc/kcore": "", f"{SPE}/type": 10, f"{SPE}/cpumask": "0-1",
    "sys/firmware/acpi/tables/DSDT": "", **capabilities(EVERY),
    "proc/self/limits": "Max locked memory         8388608              8388608              bytes",
}
NO_UNITS: Files = {f"{PMU}/cpu0": None, f"{PMU}/cpu1": None}
NO_TRBE: Files = {f"{PMU}/sinks": None}
ETR: Files = {f"{DEVICES}/tmc_etr0/enable_sink": 0}
EC2: Files = {"sys/class/dmi/id/sys_vendor": "Amazon EC2"}

# What differs from HEALTHY; then all that is not in order, as check: (verdict, words of the finding or remedy).
CASES: dict[str, tuple[Files, dict[str, tuple[str, str]]]] = {
    "healthy": ({}, {}),
    "not-arm": (midr(None), {"architecture": ("problem", "not an Arm machine")}),
    "guest": ({**NO_UNITS, **EC2, "sys/class/dmi/id/product_name": "c7g.large"},
              {"virtual-machine": ("problem", "bare-metal")}),
    "metal": ({**EC2, "sys/class/dmi/id/product_name": "c7g.metal"}, {}),
    "no-spe-module": ({SPE: None}, {"spe": ("warning", "modprobe arm_spe_pmu")}),
    "spe-and-kpti": ({SPE: None, f"{CPUS}/vulnerabilities/meltdown": "Mitigation: PTI"},
                     {"spe": ("warning", "kpti=off")}),
    "spe-in-a-guest": ({**NO_UNITS, **EC2, SPE: None, "sys/class/dmi/id/product_name": "c7g.large"},
                       {"virtual-machine": ("problem", "bare-metal"), "spe": ("warning", "hypervisors hide it")}),
    "no-core-module": ({PMU: None}, {"modules": ("problem", "modprobe -a coresight ")}),
    "no-unit-module": ({**NO_UNITS, "sys/module/coresight_etm4x": None},
                       {"modules": ("problem", "modprobe coresight-etm4x")}),
    "hidden-units": (NO_UNITS, {"firmware": ("problem", "does not describe")}),
    "some-units": ({f"{PMU}/cpu1": None}, {"units": ("warning", "1 of 2")}),
    "offline-cpu": ({f"{CPUS}/online": "0", f"{PMU}/cpu1": None}, {}),
    "old-acpi-units": ({**NO_UNITS, f"{KERNEL}/osrelease": "6.1.0-28-arm64"}, {"acpi": ("problem", "6.12")}),
    "old-acpi-trbe": ({**NO_TRBE, **ETR, f"{KERNEL}/osrelease": "6.1.0-28-arm64"}, {"acpi": ("warning", "TRBE")}),
    "no-sink": ({**NO_TRBE, "sys/module/coresight_trbe": None},
                {"sink": ("problem", "coresight-tmc"), "modules": ("problem", "modprobe coresight-trbe")}),
    "only-etr": ({**NO_TRBE, **ETR}, {}),
    "kpti": ({**NO_TRBE, **logged("TRBE wouldn't work if kernel gets unmapped at EL0")},
             {"sink": ("problem", "no sink"), "kpti": ("problem", "kpti=off")}),
    "kpti-unlogged": ({**NO_TRBE, **ETR, f"{CPUS}/vulnerabilities/meltdown": "Mitigation: PTI"},
                      {"kpti": ("warning", "kpti=off")}),
    "firmware-owns": ({**NO_TRBE, **ETR, **logged("TRBE is owned in higher exception level on cpu 0")},
                      {"firmware": ("warning", "keeps it")}),
    "a510": ({**NO_TRBE, **ETR, **midr(0x410fd461)}, {"errata": ("warning", "refuses")}),
    "n2": (midr(0x410fd490), {"errata": ("warning", "overwrite")}),
    "held": ({f"{DEVICES}/ete0/enable_source": 1}, {"busy": ("warning", "ete0/enable_source")}),
    "unprivileged": (capabilities(0), {"permission": ("problem", "perf_event_paranoid is 3"),
                                       "locked-memory": ("warning", "8 MiB"), "lease": ("warning", "CAP_LEASE"),
                                       "kernel-text": ("warning", "CAP_SYS_RAWIO")}),
    "no-lease": (capabilities(EVERY - LEASE), {"lease": ("warning", "CAP_LEASE")}),
    "perfmon-on-debian": (capabilities(EVERY - SYS_ADMIN), {"permission": ("problem", "CAP_SYS_ADMIN is missing")}),
    "perfmon": ({**capabilities(EVERY - SYS_ADMIN), f"{KERNEL}/perf_event_paranoid": 2}, {}),
    "unlimited-memory": ({**capabilities(EVERY - IPC_LOCK),
                          "proc/self/limits": "Max locked memory  unlimited  unlimited"}, {}),
    "open-to-all": ({**capabilities(EVERY - SYS_ADMIN - IPC_LOCK - PERFMON), f"{KERNEL}/perf_event_paranoid": -1}, {}),
    "no-kcore": ({"proc/kcore": None}, {"kernel-text": ("warning", "CONFIG_PROC_KCORE")}),
    "lockdown": ({"sys/kernel/security/lockdown": "none integrity [confidentiality]"},
                 {"kernel-text": ("warning", "locked down")}),
    "hidden-addresses": ({f"{KERNEL}/kptr_restrict": 2}, {"kernel-text": ("warning", "kptr_restrict=1")}),
}


def write_tree(root, files):
    for name, text in files.items():
        path = root / name
        if text is None:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{text}\n")


def findings_of(done):
    return {row["check"]: row for row in json.loads(done.stdout)["findings"]}


@pytest.mark.parametrize("case", CASES)
def test_each_finding_has_its_remedy(backtrail, tmp_path, case):
    changes, expected = CASES[case]
    write_tree(tmp_path / "root", HEALTHY)
    write_tree(tmp_path / "root", changes)
    findings = findings_of(backtrail.run("doctor", "--root", tmp_path / "root", "--json", status=1))
    wrong = {check: row for check, row in findings.items() if row["verdict"] != "ok"}
    assert set(wrong) == set(expected)
    for check, (verdict, words) in expected.items():
        assert wrong[check]["verdict"] == verdict
        assert words in f"{wrong[check]['finding']} {wrong[check]['remedy']}" and wrong[check]["remedy"]


def test_a_directory_that_is_no_copy_is_refused(backtrail, tmp_path):
    assert "no copy of /sys" in backtrail.run("doctor", "--root", tmp_path, status=2).stderr


@no_hardware
@pytest.mark.parametrize("mode, status, words",
                         [("auto", 1, "sampled, and not traced"), ("sampled", 0, "Sampling works"),
                          ("trace", 1, "capture failed: no CoreSight"), ("wrong", 1, "c.yaml:1:")])
def test_it_ends_with_a_capture_and_leaves_nothing(backtrail, open_path, tmp_path, mode, status, words):
    (tmp_path / "c.yaml").write_text(f"capture: {{mode: {mode}}}")
    done = backtrail.run("doctor", "--config", tmp_path / "c.yaml", status=status,
                         env={**backtrail.environment, "TMPDIR": str(open_path)})
    assert words in done.stdout and "Remedy: " in done.stdout
    assert not list(open_path.iterdir()) and not backtrail.store.exists()


@no_hardware
def test_it_says_what_a_user_lacks(backtrail):
    if int(Path(f"/{KERNEL}/perf_event_paranoid").read_text()) < 1:
        pytest.skip("perf events need no privilege here")
    done = subprocess.run(["setpriv", "--bounding-set=-perfmon,-sys_admin", *backtrail.command("doctor", "--json")],
                          env=backtrail.environment, capture_output=True, text=True)
    findings = findings_of(done)
    assert done.returncode == 1 and findings["permission"]["verdict"] == findings["capture"]["verdict"] == "problem"


@no_hardware
def test_it_examines_the_daemon_that_runs_and_measures_it(daemon):
    daemon.start(capture={"mode": "sampled", "frequency": 9973, "memory": f"{512 * (os.cpu_count() or 1)}K"})
    result = daemon.backtrail.json("doctor", "--overhead")
    overhead = result["overhead"]
    assert result["works"] and daemon.status()["recording"] and not daemon.sessions()
    assert overhead["lower_quartile_percent"] <= overhead["median_percent"] <= overhead["upper_quartile_percent"]
    assert overhead["ring_filled"] and 0 < overhead["covers_ns"] < 1e9 and overhead["meaningless"] is None
    daemon.backtrail.run("pause")
    assert "Remedy: backtrail resume" in daemon.backtrail.run("doctor", "--overhead", status=1).stdout
    assert daemon.status()["state"] == "paused"


@no_hardware
def test_a_report_without_hardware_checks_nothing_and_still_opens(backtrail, open_path, tmp_path):
    done = backtrail.run("doctor", "--report", tmp_path / "report", "--json", status=1,
                         env={**backtrail.environment, "TMPDIR": str(open_path)})
    report = json.loads(done.stdout)
    assert [row["result"] for row in report["checks"]] == ["not checked"] * 7 and not report["works"]
    assert all("no CoreSight trace hardware" in row["detail"] for row in report["checks"])
    assert not list(open_path.iterdir()) and not backtrail.store.exists()
    assert "0 held, 0 failed, 7 not checked" in backtrail.run("show", backtrail.import_(tmp_path / "report")).stdout


@no_hardware
def test_a_report_keeps_paths_out_of_its_reasons(backtrail, open_path, tmp_path):
    """No socket can have so long a name."""
    private = open_path / f"home of alice{'e' * 100}"
    private.mkdir()
    done = backtrail.run("doctor", "--report", tmp_path / "report", status=1,
                         env={**backtrail.environment, "TMPDIR": str(private)})
    assert "(a path)" in done.stdout and b"alice" not in (tmp_path / "report").read_bytes()


@pytest.mark.parametrize("arguments, status, words", [
    (["--report", "-"], 2, "name of a file"), (["--check", "wrap"], 2, "needs --report"),
    (["--report", "out", "--check", "warp"], 2, "there are: counts, wrap"),
    (["--report", "out", "--root", "/"], 2, "no other option"), (["--report", "no/out"], 1, "cannot write no/out"),
    (["--report", "out", "--config", "no.yaml"], 1, "cannot read no.yaml")])
def test_a_report_that_is_wrongly_asked_for_is_not_begun(backtrail, tmp_path, arguments, status, words):
    done = backtrail.run("doctor", *arguments, status=status, cwd=tmp_path)
    assert words in done.stderr and not done.stdout and not list(tmp_path.iterdir())
