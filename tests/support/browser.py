"""An exported page in a headless browser."""

from pathlib import Path
from typing import Any

from selenium import webdriver
from selenium.webdriver import ActionChains
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.support.wait import WebDriverWait

from support.marionette import Marionette

TIMEOUT = 60
WIDTH, HEIGHT = 1280, 1000
RULER, HEADING, ROW = 22, 22, 17  # heights on the canvases
# Events are delivered with the next frame, and the page finishes a movement after a pause.
SETTLE = """
    const done = arguments[0];
    const check = () => document.querySelector("[aria-busy]") ? requestAnimationFrame(check) : done();
    requestAnimationFrame(() => requestAnimationFrame(check));"""


def start_chromium() -> Any:
    options = webdriver.ChromeOptions()
    # No name resolves, so neither the page nor Chromium itself can use the network.
    for option in ("--headless=new", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage",
                   f"--window-size={WIDTH},{HEIGHT}", "--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"):
        options.add_argument(option)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(service=Service("/usr/bin/chromedriver"), options=options)


def start_firefox() -> Any:
    executor: Any = Marionette(TIMEOUT)
    driver = webdriver.Remote(executor, options=webdriver.FirefoxOptions())
    driver._is_remote = False  # or typed text is looked for as a file to upload
    driver.set_window_rect(width=WIDTH, height=HEIGHT)
    return driver


class Browser:
    def __init__(self, kind: str = "chromium") -> None:
        self.kind = kind
        self.driver = {"chromium": start_chromium, "firefox": start_firefox}[kind]()
        self.driver.set_page_load_timeout(TIMEOUT)

    def __enter__(self) -> "Browser":
        return self

    def __exit__(self, *_: object) -> None:
        self.driver.quit()

    def open(self, page: Path, view: str = "") -> None:
        """The view is the address from its #."""
        self.driver.get(page.as_uri() + view)
        self.await_page()

    def reload(self) -> None:
        self.driver.refresh()
        self.await_page()

    def await_page(self) -> None:
        WebDriverWait(self.driver, TIMEOUT, 0.02).until(lambda _: self.script("""
            window.uncaught ??= (addEventListener("error", event => window.uncaught.push(event.message)), []);
            return document.body.dataset.ready"""))

    def script(self, text: str, *arguments: Any) -> Any:
        return self.driver.execute_script(text, *arguments)

    def element(self, selector: str) -> Any:
        return self.driver.find_element("css selector", selector)

    def settle(self) -> None:
        self.driver.execute_async_script(SETTLE)

    def text(self, selector: str) -> str:
        self.settle()
        return self.script("return document.querySelector(arguments[0]).textContent", selector)

    def click(self, selector: str) -> None:
        self.element(selector).click()

    def search(self, text: str) -> None:
        """As if it were pasted, since each key that is sent takes a while. A final newline is Enter."""
        self.script("""const box = document.getElementById("search");
            box.focus(), box.value = arguments[0], box.dispatchEvent(new Event("input"));""", text.removesuffix("\n"))
        if text.endswith("\n"):
            self.press("\ue007")

    def actions(self) -> ActionChains:
        return ActionChains(self.driver, duration=0)

    def press(self, keys: str, holding: str = "") -> None:
        chain = self.actions()
        (chain.key_down(holding).send_keys(keys).key_up(holding) if holding else chain.send_keys(keys)).perform()

    def locate(self, pane: str, across: float, y: int) -> tuple[int, int]:
        """In the window: a share of a canvas's width, and a pixel below its top."""
        left, top, width = self.script("""
            const { left, top, width } = document.querySelector(`#${arguments[0]} canvas`).getBoundingClientRect();
            return [left, top, width];""", pane)
        return int(left + across * width), round(top + y)

    def point(self, pane: str, across: float, y: int) -> ActionChains:
        chain = self.actions()
        chain.w3c_actions.pointer_action.move_to_location(*self.locate(pane, across, y))
        return chain

    def point_at_call(self, across: float, depth: int) -> ActionChains:
        """In the first track, which must be at the top."""
        return self.point("timeline", across, RULER + HEADING + depth * ROW + ROW // 2)

    def point_at_frame(self, across: float, depth: int) -> ActionChains:
        """In the flame graph, whose outermost functions have depth 0."""
        self.script("document.getElementById('flame').scrollTop = 0")
        self.settle()
        return self.point("flame", across, 2 + (depth + 1) * ROW + ROW // 2)

    def wheel(self, across: float, y: int, turn: int, holding: str = "") -> None:
        self.point("timeline", across, y).perform()
        if holding:
            self.actions().key_down(holding).perform()
        self.actions().scroll_from_origin(ScrollOrigin.from_viewport(*self.locate("timeline", across, y)), 0, turn) \
            .perform()
        if holding:
            self.actions().key_up(holding).perform()
        self.settle()

    def tip(self, y: int, across: float = 0.5) -> str:
        """What the timeline says of a point. Its last line is the track."""
        self.point("timeline", across, y).move_by_offset(1, 0).perform()
        return self.text("#tip")

    def columns(self, color: tuple[int, int, int], pane: str = "timeline") -> list[float]:
        """Where across the timeline a colour is painted, as shares of its width."""
        self.settle()
        return self.script("""
            const canvas = document.querySelector(`#${arguments[3]} canvas`), [red, green, blue] = arguments;
            const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            const found = new Set();
            for (let i = 0; i < data.length; i += 4)
              if (data[i] === red && data[i + 1] === green && data[i + 2] === blue) found.add(i / 4 % width / width);
            return [...found].sort();""", *color, pane)

    def complaints(self) -> list[str]:
        """What has gone wrong since the last call. Firefox gives no log, and tells only of this page's exceptions."""
        if self.kind == "firefox":
            return self.script("return window.uncaught?.splice(0) ?? []")
        return [entry["message"] for entry in self.driver.get_log("browser") if entry["level"] == "SEVERE"]
