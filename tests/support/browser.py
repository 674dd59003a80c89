"""An exported page in headless Chromium."""

from pathlib import Path
from typing import Any

from selenium import webdriver
from selenium.webdriver import ActionChains
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.support.wait import WebDriverWait

TIMEOUT = 60
RULER, HEADING, ROW = 22, 22, 17  # heights on the canvases


class Browser:
    def __init__(self) -> None:
        options = webdriver.ChromeOptions()
        # No name resolves, so neither the page nor Chromium itself can use the network.
        for option in ("--headless=new", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage",
                       "--window-size=1280,900", "--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"):
            options.add_argument(option)
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        self.driver = webdriver.Chrome(service=Service("/usr/bin/chromedriver"), options=options)
        self.driver.set_page_load_timeout(TIMEOUT)

    def __enter__(self) -> "Browser":
        return self

    def __exit__(self, *_: object) -> None:
        self.driver.quit()

    def open(self, page: Path) -> None:
        self.driver.get(page.as_uri())
        WebDriverWait(self.driver, TIMEOUT, 0.05).until(lambda _: self.script("return document.body.dataset.ready"))

    def script(self, text: str, *arguments: Any) -> Any:
        return self.driver.execute_script(text, *arguments)

    def element(self, selector: str) -> Any:
        return self.driver.find_element("css selector", selector)

    def settle(self) -> None:
        self.driver.execute_async_script("requestAnimationFrame(() => requestAnimationFrame(arguments[0]))")

    def text(self, selector: str) -> str:
        self.settle()
        return self.element(selector).get_attribute("textContent")

    def point(self, pane: str, across: float, y: int) -> ActionChains:
        """Move to a share of a canvas's width, and to a pixel below its top."""
        canvas = self.element(f"#{pane} canvas")
        size = canvas.size
        return ActionChains(self.driver, duration=0).move_to_element_with_offset(
            canvas, int((across - 0.5) * size["width"]), y - size["height"] // 2)

    def point_at_call(self, across: float, depth: int) -> ActionChains:
        """In the first thread."""
        return self.point("timeline", across, RULER + HEADING + depth * ROW + ROW // 2)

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
        """What the console has said since the last call."""
        return [entry["message"] for entry in self.driver.get_log("browser") if entry["level"] == "SEVERE"]
