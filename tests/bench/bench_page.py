"""The html export with as many calls as it keeps, in each browser without a GPU. The best of several runs."""

import shutil
import statistics
import tempfile
import time
from pathlib import Path

from support import marionette
from support.browser import Browser
from support.generated import compile_static, generate
from support.programs import SHARED, Backtrail, build

WORKLOAD = SHARED / "traces/bench/workload.c"
REQUESTS, MAX_CALLS, RUNS = 2300, 2_100_000, 5
# Each step is one turn of the wheel: the page's own drawing, and reading a pixel back so that it is done.
MOVE = """
    const pen = document.querySelector("#timeline canvas").getContext("2d"), times = [];
    document.getElementById("reset").click();
    for (let step = 0; step < 120; step++) {
      const start = performance.now();
      zoom(step < 60 ? 0.8 : 1.25), drawTimeline(), pen.getImageData(0, 0, 1, 1);
      times.push(performance.now() - start);
    }
    return times;"""
FLAME = """
    document.getElementById("reset").click();
    const start = performance.now();
    rebuildFlame(), drawFlame();
    return performance.now() - start;"""
ACT = """
    const [id, text] = arguments, control = document.getElementById(id), start = performance.now();
    if (text) control.value = text, control.dispatchEvent(new Event("input"));
    else control.click();
    return performance.now() - start;"""


def frames(browser: Browser) -> str:
    times = [min(tries) for tries in zip(*(browser.script(MOVE) for _ in range(RUNS)))]
    return f"{statistics.median(times):.0f} ms, at most {max(times):.0f} ms"


def act(browser: Browser, control: str, text: str = "") -> str:
    return f"{min(browser.script(ACT, control, text) for _ in range(RUNS)):.0f} ms"


def use_page(kind: str, page: Path) -> None:
    with Browser(kind) as browser:
        start = time.perf_counter()
        browser.open(page)
        print(f"  {kind}: {browser.text('#subtitle')} load in {time.perf_counter() - start:.1f} s")
        print(f"    a frame while zooming: {frames(browser)}")
        print(f"    the flame graph of it all: {min(browser.script(FLAME) for _ in range(RUNS)):.0f} ms")
        searching = act(browser, "search", "e")
        print(f"    a search that marks {browser.text('#matches')}: {searching}; a frame: {frames(browser)}")
        print(f"    the next slowest: {act(browser, 'slowest')}")


def main(scratch: Path) -> None:
    backtrail, page = Backtrail(build("native"), scratch / "store"), scratch / "page.html"
    compile_static([WORKLOAD], scratch / "run/symfs/program")
    run = generate(scratch / "run", REQUESTS, options="ts=2000")
    backtrail.run("export", backtrail.import_(run.perf_data, "--symfs", run.symfs), "--format", "html", "-o", page,
                  "--max-calls", MAX_CALLS)
    print(f"The page: {page.stat().st_size / 1e6:.1f} MB")
    use_page("chromium", page)
    if shutil.which(marionette.PROGRAM):
        use_page("firefox", page)


if __name__ == "__main__":
    if WORKLOAD.exists():
        with tempfile.TemporaryDirectory() as directory:
            main(Path(directory))
    else:
        print("The page is skipped: traces/bench is not in ../shared")
