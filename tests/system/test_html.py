"""The html export, used in headless Chromium and Firefox."""

import re
import shutil

import pytest
from selenium.webdriver import Keys

from support import marionette, page_scenes, scene
from support.browser import HEADING, ROW, RULER, Browser
from support.page_scenes import CROWD, IDLE, MS, NESTED, SAMPLED_CRASH, TRACED_CRASH, WORKERS
from support.scene import BOTH, GAP, HOSTILE, HOSTILE_NAME, NO_CODE, REHASHES, SERVER, SLOW, TIMELESS, TRIGGERED

TRIGGER_COLOR, GAP_COLOR, MATCH_COLOR, OFF_CPU_COLOR = (106, 31, 208), (214, 40, 40), (240, 111, 208), (135, 147, 165)
SERVER_TITLE = f"server (tid {SERVER})"
pytestmark = pytest.mark.long_when_sanitized


@pytest.fixture(scope="module")
def client(module_backtrail):
    return page_scenes.load_all(module_backtrail)


@pytest.fixture
def recorded(programs, tmp_path):
    return page_scenes.unpack_recorded(programs, tmp_path)


@pytest.fixture(scope="module", params=["chromium", pytest.param("firefox", marks=pytest.mark.long)])
def browser(request):
    if request.param == "firefox" and not shutil.which(marionette.PROGRAM):
        pytest.skip(f"{marionette.PROGRAM} is not installed")
    with Browser(request.param) as browser:
        yield browser


@pytest.fixture
def page(client, browser, tmp_path):
    def load(session, *options, backtrail=client):
        backtrail.run("export", session, "--format", "html", "-o", tmp_path / "page.html", *options)
        browser.open(tmp_path / "page.html")
        assert browser.script("return document.body.dataset.ready") == "yes", browser.text("body")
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


def chosen(browser):
    """The name of the call that the details are of."""
    return browser.text("#details").split(":")[0]


def track_at(browser, y):
    return browser.tip(y).split("\n")[-1]


def seen(browser):
    browser.settle()
    return browser.script("""return [
        ...["range", "details", "matches", "flame-scope"].map(id => document.getElementById(id).textContent),
        ...["search", "flame-thread"].map(id => document.getElementById(id).value),
        document.getElementById("kernel").checked]""")


def view_of(browser):
    return "#" + browser.driver.current_url.split("#")[1]


@pytest.mark.parametrize("session", [TRACED_CRASH, SAMPLED_CRASH])
def test_it_opens_with_the_answer_of_show_and_the_crash_in_view(recorded, page, session):
    browser, (tid,) = page(session, backtrail=recorded), recorded.sql(session, "SELECT tid FROM triggers")[0].values()
    _, said = recorded.run("show", session).stdout.split("\n", 1)

    assert browser.text("#answer") == said.strip() and "fail  at " in said
    assert browser.text("#answer .alert") == "Fault: write to unmapped memory, at address 0x18"
    assert browser.text("#subject") == f"The triggering thread is recorded (tid {tid})."
    assert track_at(browser, RULER + 5) == f"recorded (tid {tid})" and 0.7 < across(browser, 0) < 1
    assert ("sampled" in browser.text("#notice")) == (session == SAMPLED_CRASH)
    if session == TRACED_CRASH:
        fail = recorded.sql(session, "SELECT * FROM calls WHERE function = 'fail'")[0]
        assert 0.1 < across(browser, fail["start_ns"]) < 0.7


def test_it_opens_on_the_slow_call_or_the_long_stretches(recorded, backtrail, page):
    began = recorded.value(TRACED_CRASH, "SELECT start_ns FROM calls WHERE function = 'fail'")
    scene.amend(recorded, TRACED_CRASH, "UPDATE triggers SET function = 'fail', began_ns = ?", began)
    browser = page(TRACED_CRASH, backtrail=recorded)
    assert "The call of fail took" in browser.text("#answer") and 0 < across(browser, began) < 0.05
    assert 0 < across(page(TRACED_CRASH, "--until", "-20ms", backtrail=recorded), -21 * MS) < 1

    session = page_scenes.load_crowd(backtrail)
    scene.amend(backtrail, session, "UPDATE triggers SET function = '_start', began_ns = -1000")
    assert chosen(page(session, backtrail=backtrail)) == "_start"

    scene.amend(backtrail, session, "UPDATE triggers SET tid = ?, began_ns = NULL", WORKERS[3])
    scene.amend(backtrail, session, "DELETE FROM sample_rows WHERE at_ns < ? AND thread_id = ?", -400 * MS, WORKERS[3])
    browser = page(session, backtrail=backtrail)
    assert "-400.000000ms" in browser.text("#answer") and 0 < across(browser, -400 * MS) < 0.05
    assert track_at(browser, RULER + 5) == f"worker (tid {WORKERS[3]}), samples"


def test_no_other_thread_stands_in_for_the_triggering_one(page):
    browser = page(TRIGGERED, "--tid", scene.BATCH)
    assert browser.text("#subject") == f"The triggering thread is {SERVER_TITLE}, which is not in this timeline."
    assert page(BOTH).text("#subject") == ""


def test_the_address_keeps_the_view_and_can_be_sent_on(page, tmp_path):
    browser = page(CROWD)
    opening = seen(browser)
    browser.click("#kernel")
    browser.search("in_kernel\n")
    browser.press(Keys.ENTER * 40)
    view, top = seen(browser), track_at(browser, RULER + 5)
    assert all(now != before for now, before in zip(view, opening)) and top != SERVER_TITLE
    view[1], number = view[1].rsplit("\n", 1)
    assert number == f"Number 41 of the {12 * len(WORKERS)} marked."

    browser.reload()
    assert seen(browser) == view and track_at(browser, RULER + 5) == top
    sent = shutil.copy(tmp_path / "page.html", tmp_path / "sent.html"), view_of(browser)
    browser.driver.get("about:blank")
    browser.open(*sent)
    assert seen(browser) == view
    browser.press(Keys.ENTER)
    assert "Number 42 " in browser.text("#details")


def test_an_address_of_another_export_or_of_nonsense_chooses_no_call(page, tmp_path):
    browser = page(TRIGGERED)
    browser.search("rebuild\n")
    view = view_of(browser)
    opening = seen(page(TRIGGERED, "--tid", SERVER))

    browser.open(tmp_path / "page.html", view)
    assert seen(browser) == opening and "not of a view of this export" in browser.text("#notice")
    browser.click("#reset")
    everything, export = browser.text("#range"), view_of(browser).split("&")[0]
    browser.open(tmp_path / "page.html",
                 f"{export}&from=-1e30&until=1e30&call=0.5&fit=1e9&gap=-1&track=x&flame=length&down=1e99&toggled=__")
    assert seen(browser)[:2] == [everything, opening[1]] and "address" not in browser.text("#notice")


def test_trigger_returns_to_the_same_view_each_time(client, page):
    browser, call = page(CROWD), call_of(client, CROWD, "rebuild")
    opening, start = browser.text("#range"), across(browser, call["start_ns"])
    assert 0.1 < start < 0.7
    assert browser.tip(RULER + HEADING + call["depth"] * ROW + 5, start + 0.1).startswith("rebuild: ")
    for turn in (3000, -500):
        browser.wheel(0.3, 100, turn)
        browser.wheel(0.3, 100, 300, Keys.SHIFT)
        assert browser.text("#range") != opening and track_at(browser, RULER + 5) != SERVER_TITLE
        browser.click("#to-trigger")
        assert browser.text("#range") == opening and track_at(browser, RULER + 5) == SERVER_TITLE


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
    width, (start, end) = browser.element("#timeline canvas").size["width"], shown_range(browser)
    assert "Too narrow to draw" in browser.text("#merged")

    browser.wheel(0.5, 100, -2400)
    near_start, near_end = shown_range(browser)
    assert near_end - near_start < (end - start) / 100 and browser.text("#merged") == ""
    assert near_start == pytest.approx((start + end) / 2, rel=0.01)

    browser.point("timeline", 0.75, 200).click_and_hold().move_by_offset(-width // 2, 0).release().perform()
    assert across(browser, near_end) == pytest.approx(0.5, abs=0.02)
    browser.click("#reset")
    assert across(browser, start) == pytest.approx(0, abs=0.02) and across(browser, end) == pytest.approx(1, abs=0.02)


def test_shift_and_the_wheel_scroll_and_the_thread_stays_under_the_pointer(page):
    browser, y = page(CROWD), 250
    browser.click("#reset")
    everything = browser.text("#range")
    browser.wheel(0.8, y, 1400, Keys.SHIFT)
    low = track_at(browser, y)
    assert low == f"worker (tid {WORKERS[4]}), samples" and browser.text("#range") == everything

    browser.wheel(0.8, y, -600)  # leaves only the half in which every track is lower
    assert shown_range(browser)[0] > -500 * MS and track_at(browser, y) == low
    browser.press("k")
    assert browser.element("#kernel").get_property("checked") and track_at(browser, y) == low
    for _ in range(2):
        browser.point("timeline", 0.8, y).perform()
        browser.click("#kernel")
        assert low in (track_at(browser, y), track_at(browser, y - 11 * ROW))


def test_search_counts_marks_and_visits_the_slowest(client, page):
    browser = page(TRIGGERED, "--tid", SERVER)
    serves = client.sql(TRIGGERED, f"SELECT * FROM calls WHERE function = 'serve' AND tid = {SERVER}")
    by_time = sorted(serves, key=lambda call: -call["duration_ns"])
    browser.click("#reset")

    browser.element("#search").send_keys("QUIT")
    assert browser.text("#matches") == "1 call" and min(browser.columns(MATCH_COLOR)) > 0.97
    browser.search("serve\n")
    assert browser.text("#matches") == "100 calls" and by_time[0] == serves[SLOW]
    assert 0 < across(browser, serves[SLOW]["start_ns"]) < 0.1
    for holding, place in (("", 2), (Keys.SHIFT, 1), (Keys.SHIFT, 100), ("", 1)):
        browser.press(Keys.ENTER, holding)
        assert re.search(rf"from {by_time[place - 1]['start_ns'] / MS:.6f}ms.*Number {place} of the 100",
                         browser.text("#details"), re.S)

    browser.press(Keys.ESCAPE)
    assert "marked" not in browser.text("#details")
    assert browser.text("#matches") == "" and not browser.columns(MATCH_COLOR) and chosen(browser) == "serve"
    assert browser.script("return [document.getElementById('search').value, document.activeElement.id]") == ["", ""]


def test_search_finds_every_name_that_contains_it(client, page):
    browser = page(NESTED)
    everywhere = client.value(NESTED, "SELECT count(*) FROM calls WHERE function = '[syscall]'")
    browser.search("[syscall]")
    assert browser.text("#matches") == f"{everywhere} calls"

    browser = page(NESTED, "--function", "ask")
    for query, found in (("[syscall]", 483), ('"[syscall]"', 2), ("] GETPPID", 481)):
        browser.search(query)
        assert browser.text("#matches") == f"{found} calls"


def test_a_click_on_a_mark_chooses_that_call(client, page):
    browser = page(NESTED)
    depth = client.value(NESTED, "SELECT depth FROM calls WHERE function = 'needle'")
    browser.search("needle")
    marked = browser.columns(MATCH_COLOR)
    assert len(marked) == 3
    for share, name in ((marked[0], "needle"), (marked[0] - 0.005, "hay"), (marked[-1] + 1e-4, "needle")):
        browser.point_at_call(share, depth).click().perform()
        assert chosen(browser) == name


def test_every_caller_is_listed_and_keys_lead_to_callers_and_callees(page):
    browser = page(NESTED)
    browser.search("bottom\n")
    *callers, _ = browser.text("#details").split("\n")[1].removeprefix("in ").split(" < ")
    assert len(callers) == 37 and callers[:33] == ["descend"] * 32 + ["main"] and callers[-1] == "_start"
    assert browser.script("const { scrollHeight, clientHeight } = document.getElementById('details');"
                          "return scrollHeight <= clientHeight")

    browser.press(Keys.UP + Keys.DOWN * 2)
    assert chosen(browser) == "bottom"
    browser.click("#details a:nth-of-type(32)")
    for key, name in ((Keys.LEFT, "ask"), (Keys.LEFT, "hay"), (Keys.RIGHT, "ask"), (Keys.UP, "main")):
        browser.press(key)
        assert chosen(browser) == name


def test_a_frame_of_the_flame_graph_marks_its_calls_and_leads_to_the_slowest(client, page):
    browser = page(TRIGGERED, "--tid", SERVER, "--function", "serve")
    slow = client.sql(TRIGGERED, f"SELECT * FROM calls WHERE function = 'serve' AND tid = {SERVER}")[SLOW]
    browser.click("#reset")
    assert not browser.columns(MATCH_COLOR)

    browser.point_at_frame(0.5, 0).click().perform()
    assert re.match(r"serve: .* in 100 calls, 100.0%", browser.text("#details"))
    assert browser.text("#matches") == "100 calls of serve" and len(browser.columns(MATCH_COLOR)) > 500
    browser.click("#frame-slowest")
    assert f"{slow['instructions']:,} instructions" in browser.text("#details")
    assert 0 < across(browser, slow["start_ns"]) < 0.1


def test_the_flame_graph_of_a_fitted_call_is_of_it_alone_and_of_its_thread(client, page):
    browser = page(TRIGGERED)
    batch = client.sql(TRIGGERED, f"SELECT * FROM calls WHERE function = 'serve' AND tid = {scene.BATCH}")[SLOW]
    assert browser.text("#flame-thread :checked") == SERVER_TITLE
    browser.search("serve\n")
    if SERVER_TITLE in browser.text("#details"):
        browser.press(Keys.ENTER)
    assert browser.text("#flame-thread :checked") == f"batch (tid {scene.BATCH})"

    browser.point_at_frame(0.99, batch["depth"]).perform()
    assert browser.text("#tip") == \
        f"serve: {batch['duration_ns'] / 1000:.3g} us in 1 call, 100.0% of this call of serve"
    browser.point_at_frame(0.1, batch["depth"] + 2).perform()
    assert re.match(rf"rehash: .* in {REHASHES:,} calls", browser.text("#tip"))
    browser.press(Keys.ESCAPE + "s")
    browser.point_at_frame(0.5, batch["depth"]).perform()
    assert re.match(r"serve: .* in \d\d+ calls, .* of the graph", browser.text("#tip"))


def test_gaps_are_counted_visited_in_turn_and_explained(recorded, page):
    planted = recorded.sql(TRACED_CRASH, "SELECT * FROM calls WHERE function = 'spin' LIMIT 2001 OFFSET 100")[::2000]
    for call, reason in zip(planted, ("wrap", "damaged")):
        scene.amend(recorded, TRACED_CRASH, "INSERT INTO gaps(tid, from_ns, until_ns, reason, thread_id,"
                    " at_instruction, next_call_id) VALUES (?, ?2, ?2 + 500, ?, ?, ?, ?)",
                    call["tid"], call["start_ns"], reason, call["thread_id"], call["start_instruction"], call["id"])
    total = recorded.value(TRACED_CRASH, "SELECT count(*) FROM gaps")
    browser, told = page(TRACED_CRASH, backtrail=recorded), []
    assert browser.text("#next-gap").startswith(f"{total} gaps")

    for number in range(total + 1):
        browser.click("#next-gap")
        told.append(browser.text("#details"))
        assert told[-1].startswith(f"Gap {number % total + 1} of {total}: ") and "sink" not in told[-1]
        if number < len(planted):
            assert min(browser.columns(GAP_COLOR)) == pytest.approx(0.5, abs=0.01)
            assert across(browser, planted[number]["start_ns"]) == pytest.approx(0.5, abs=0.01)
    assert re.search(r"wrap \(tracing paused.*\nIn recorded .* for 500 ns.\nWhat to do: raise capture.memory", told[0])
    assert "What to do: take what ran here as unknown" in told[1]
    browser.press("g", Keys.SHIFT)
    assert browser.text("#details") == told[total - 1]


def test_flags_are_in_plain_words(page):
    browser = page(GAP)
    browser.search("quit\n")
    assert re.match(r"quit: at least .*\nIt had not ended where its record stops.\nin stop", browser.text("#details"))
    browser = page(TRIGGERED, "--tid", SERVER, "--since", "10us")
    browser.search('"main"\n')
    assert re.match(r"main: at least .* seen from 0.010000ms.*\n.*beyond the exported time", browser.text("#details"))
    browser = page(NO_CODE)
    browser.point_at_call(0.5, 0).click().perform()
    browser.press("g")
    assert "What to do: give the binaries" in browser.text("#details")


def test_idle_threads_carry_their_cpu(page):
    assert page(IDLE).text("#flame-thread") == "All threads" "idle on CPU 1 (tid 0)" "idle on CPU 0 (tid 0)"


def test_a_file_that_was_cut_short_or_damaged_says_so(page, tmp_path):
    browser, whole = page(GAP), (tmp_path / "page.html").read_bytes()
    calls = whole.index(b'<script id="calls"') + 200
    cuts = [whole[:end] for end in (whole.index(b"</style>"), calls, whole.index(b'"tracks"'), len(whole) - 40)]
    for number, broken in enumerate([*cuts, whole[:calls] + whole[calls + 40:]]):
        (tmp_path / f"{number}.html").write_bytes(broken)
        browser.open(tmp_path / f"{number}.html")
        assert re.fullmatch(r"This file is (cut short or )?damaged.*export it again.", browser.text("body").strip())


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
    browser.point("timeline", max(gap), RULER + HEADING - 3).click().perform()
    assert re.match(r"Gap 1 of \d: overflow", browser.text("#details"))


def test_the_page_says_what_it_leaves_out(client, page):
    browser = page(BOTH, "--max-calls", 1000)
    kept, left_out = (int(browser.text(part).split()[0].replace(",", "")) for part in ("#subtitle", "#notice"))

    assert 0 < kept <= 1000 and kept + left_out == client.value(BOTH, "SELECT count(*) FROM calls")
    browser.search("rebuild")
    assert browser.text("#matches") == "2 calls"


def test_without_times_the_axis_is_instructions(page):
    browser = page(TIMELESS)
    assert "instructions" in browser.text("#range") and "no times" in browser.text("#notice")
    browser.search("rebuild\n")
    view = seen(browser)
    assert re.match(r"rebuild: from instruction [\d,]+, [\d,]+ instructions\n", view[1])
    browser.reload()
    assert seen(browser)[0] == view[0] and chosen(browser) == "rebuild"


def test_hostile_names_stay_text(page):
    browser = page(HOSTILE)
    query = HOSTILE_NAME.split("\x1b")[0]
    browser.search(query + "\n")
    assert not set(view_of(browser)) & set("<>\"' ")
    browser.reload()

    assert browser.text("#details").startswith(HOSTILE_NAME) and HOSTILE_NAME in browser.text("#subtitle")
    assert "</script>" in browser.text("#flame-thread") and browser.element("#search").get_property("value") == query
    assert query + "\\x1b[31m" in browser.text("#answer")
    assert browser.script("return [document.images.length, performance.getEntriesByType('resource').length]") == [0, 0]


def test_the_benchmark_is_whole(backtrail, traces, page):
    backtrail.import_(traces / "bench/perf.data", "--symfs", traces / "bench/symfs")
    browser = page(1, backtrail=backtrail)
    browser.search("handle_request\n")

    assert "left out" not in browser.text("#notice") and browser.text("#matches") == "2,000 calls"
    assert "475,163 instructions" in browser.text("#details")
