"""The html export, used in headless Chromium."""

import re

import pytest
from selenium.webdriver import ActionChains
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin

from support import scene
from support.browser import ROW, Browser
from support.scene import BOTH, HOSTILE, HOSTILE_NAME, REHASHES, SERVER, SLOW, TIMELESS, TRIGGERED

TRIGGER_COLOR, GAP_COLOR, MATCH_COLOR, OFF_CPU_COLOR = (106, 31, 208), (214, 40, 40), (240, 111, 208), (135, 147, 165)


@pytest.fixture(scope="module")
def client(module_backtrail):
    return scene.load_all(module_backtrail)


@pytest.fixture(scope="module")
def browser():
    with Browser() as browser:
        yield browser


@pytest.fixture
def page(client, browser, tmp_path):
    def load(session, *options, backtrail=client):
        backtrail.run("export", session, "--format", "html", "-o", tmp_path / "page.html", *options)
        browser.open(tmp_path / "page.html")
        return browser
    yield load
    assert browser.complaints() == []


def shown_range(browser):
    """In nanoseconds, from the words above the timeline."""
    return [float(time) * 1e6 for time in re.match(r"(\S+)ms to (\S+)ms", browser.text("#range")).groups()]


def across(browser, ns):
    start, end = shown_range(browser)
    return (ns - start) / (end - start)


def call_of(client, session, function):
    return client.sql(session, f"SELECT * FROM calls WHERE function = '{function}' AND tid = {SERVER}")[0]


def test_a_click_describes_a_call_and_a_double_click_fits_it(client, page):
    browser, call = page(TRIGGERED), call_of(client, TRIGGERED, "rebuild")
    middle = across(browser, call["start_ns"] + call["duration_ns"] / 2)

    browser.point_at_call(middle, call["depth"]).click().perform()
    assert re.match(rf"rebuild: .* {call['instructions']:,} instructions\nin serve < main .* server",
                    browser.text("#details"))
    browser.point_at_call(middle, call["depth"]).double_click().perform()
    assert 0 < across(browser, call["start_ns"]) < 0.1 and 0.9 < across(browser, call["start_ns"] + call["duration_ns"])


def test_the_wheel_zooms_about_the_pointer_and_a_drag_pans(page):
    browser = page(BOTH)
    canvas, (start, end) = browser.element("#timeline canvas"), shown_range(browser)
    assert "Too narrow to draw" in browser.text("#merged")

    ActionChains(browser.driver).scroll_from_origin(ScrollOrigin.from_element(canvas), 0, -2400).perform()
    near_start, near_end = shown_range(browser)
    assert near_end - near_start < (end - start) / 100 and browser.text("#merged") == ""
    assert near_start == pytest.approx((start + end) / 2, rel=0.01)

    browser.point("timeline", 0.75, 200).click_and_hold().move_by_offset(-canvas.size["width"] // 2, 0).release() \
        .perform()
    assert across(browser, near_end) == pytest.approx(0.5, abs=0.02)
    browser.element("#reset").click()
    assert shown_range(browser) == [start, end]


def test_search_counts_marks_and_visits_the_slowest(client, page):
    browser = page(TRIGGERED, "--tid", SERVER)
    slow = client.sql(TRIGGERED, f"SELECT * FROM calls WHERE function = 'serve' AND tid = {SERVER}")[SLOW]

    browser.element("#search").send_keys("QUIT")
    assert browser.text("#matches") == "1 call" and min(browser.columns(MATCH_COLOR)) > 0.97
    browser.element("#search").send_keys("\b" * 4 + "serve\n")
    assert browser.text("#matches") == "100 calls"
    assert f"{slow['instructions']:,} instructions" in browser.text("#details")
    assert 0 < across(browser, slow["start_ns"]) < 0.1


def test_the_flame_graph_is_of_the_range(page):
    browser = page(TRIGGERED, "--function", "serve")
    browser.element("#search").send_keys("rebuild\n")
    browser.script("document.getElementById('flame').scrollTop = 0")
    browser.settle()

    browser.point("flame", 0.1, 2 + 3 * ROW + ROW // 2).click().perform()
    assert re.match(rf"rehash: .* in {REHASHES:,} calls", browser.text("#details"))


def test_the_trigger_gaps_and_time_off_the_cpu_are_marked(client, page, backtrail):
    browser = page(TRIGGERED)
    assert "slow: it hung" in browser.text("#subtitle") and not browser.columns(GAP_COLOR)
    assert max(browser.columns(TRIGGER_COLOR)) == \
        pytest.approx(across(browser, client.value(TRIGGERED, "SELECT event_ns FROM triggers")), abs=0.005)

    scene.load_with_gap(backtrail)
    scene.amend(backtrail, 1, "INSERT INTO switches VALUES (0, 9000, ?1, 7), (0, 20000, 7, ?1)", SERVER)
    browser = page(1, backtrail=backtrail)
    gap, absent = browser.columns(GAP_COLOR), browser.columns(OFF_CPU_COLOR)
    gap_ns = backtrail.value(1, "SELECT from_ns FROM gaps WHERE tid")
    assert min(gap) == pytest.approx(across(browser, gap_ns), abs=0.005)
    assert [min(absent), max(absent)] == pytest.approx([across(browser, 9000), across(browser, 20000)], abs=0.005)
    browser.point_at_call(min(gap), 0).move_by_offset(0, -ROW // 2 - 2).click().perform()
    assert browser.text("#details").startswith("gap: overflow")


def test_the_page_says_what_it_leaves_out(client, page):
    browser = page(BOTH, "--max-calls", 1000)
    kept, left_out = (int(browser.text(part).split()[0].replace(",", "")) for part in ("#subtitle", "#notice"))

    assert 0 < kept <= 1000 and kept + left_out == client.value(BOTH, "SELECT count(*) FROM calls")
    browser.element("#search").send_keys("rebuild")
    assert browser.text("#matches") == "2 calls"


def test_without_times_the_axis_is_instructions(page):
    browser = page(TIMELESS)
    assert "instructions" in browser.text("#range") and "no times" in browser.text("#notice")


def test_hostile_names_stay_text(page):
    browser = page(HOSTILE)
    browser.element("#search").send_keys("onerror\n")

    assert browser.text("#details").startswith(HOSTILE_NAME) and HOSTILE_NAME in browser.text("#subtitle")
    assert "</script>" in browser.text("#flame-thread")
    assert browser.script("return [document.images.length, performance.getEntriesByType('resource').length]") == [0, 0]


def test_the_benchmark_is_whole(backtrail, traces, page):
    backtrail.import_(traces / "bench/perf.data", "--symfs", traces / "bench/symfs")
    browser = page(1, backtrail=backtrail)
    browser.element("#search").send_keys("handle_request\n")

    assert "left out" not in browser.text("#notice") and browser.text("#matches") == "2,000 calls"
    assert "475,163 instructions" in browser.text("#details")
