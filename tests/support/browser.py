"""The timeline page in headless Chromium.

with open_timeline(url) as timeline:
    details = timeline.click(timeline.wait_for_span("aten::linear"))
"""

import contextlib
import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from tracer.api.server.launch import login_url, open_listener
from tracer.api.server.runner import create_server

_TIMEOUT_MS = 30_000
# Without a GPU, Chromium would emulate one. Nor does the page need the browser's own windows.
_FLAGS = ["--disable-gpu", "--disable-software-rasterizer"]
BOXES = """async () => {
    const { scene } = await import("/static/main.js");
    const { left, top } = document.getElementById("timeline").getBoundingClientRect();
    return scene.boxes.map(({ item, x, y, width, height }) => ({
        ...item, first: null, path: null, name: item.label?.name, width, height,
        x: left + x + width / 2, y: top + y + height / 2,
    }));
}"""


class Timeline:
    """Boxes are dicts: `type` (span, sample, frame or gap), `name`, `count`, `x`, `y`, ..."""

    def __init__(self, page):
        self.page = page
        self.errors = []
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("console", self._note)
        page.on("dialog", lambda dialog: self.errors.append(f"dialog: {dialog.message}"))

    def _note(self, line):
        # Only a daemon has targets, and the page finds out by asking.
        url = line.location["url"]
        # The browser asks for the icon at each change of the address, even if the server has ended.
        is_icon = url.endswith("icon.svg") and "ERR_CONNECTION" in line.text
        if line.type == "error" and "api/v1/targets" not in url and not is_icon:
            self.errors.append(f"{line.text} ({url})")

    def forget_failed_requests(self):
        """For a test that makes requests fail, of which the browser logs each."""
        self.errors[:] = [error for error in self.errors if "Failed to load resource" not in error]

    def unloaded(self):
        """The start and end of each part of the view that is marked as not loaded."""
        return self.page.evaluate("""async () => {
            const { state } = await import("/static/main.js");
            const { unloadedParts } = await import("/static/unloaded.js");
            return unloadedParts(state).map(({ start, end }) => [start, end]);
        }""")

    def pane(self, name=None):
        """The text of the tab that is open, or of this one, once it has loaded."""
        if name:
            self.page.click(f"#{name}-tab")
        return self.page.inner_text(".pane:not([hidden])[aria-busy=false]")

    def drag(self, from_x, to_x, y):
        self.page.mouse.move(from_x, y)
        self.page.mouse.down()
        self.page.mouse.move(to_x, y, steps=2)
        self.page.mouse.up()

    def settle(self):
        """Wait until the picture for the current view is drawn."""
        self.page.evaluate("new Promise(requestAnimationFrame)")
        self.page.wait_for_selector("#timeline[aria-busy=false]")

    def boxes(self, type_="span"):
        self.settle()
        return [box for box in self.page.evaluate(BOXES) if box["type"] == type_]

    def view(self):
        """Its start and end, in nanoseconds from the start of the recording."""
        view = self.page.evaluate("import('/static/main.js').then(({ state }) => state.view)")
        return view["start"], view["end"]

    def wait_for_span(self, name=None):
        """The widest box of one span of this name. Stops following, and zooms in if it must."""
        for _ in range(200):
            boxes = self.boxes()
            if boxes and self.page.get_attribute("#follow", "aria-pressed") == "true":
                self.press("l")
                continue
            named = [box for box in boxes if name in (None, box["name"])]
            alone = [box for box in named if box["count"] == 1 and box["width"] >= 4]
            if alone:
                return max(alone, key=lambda box: box["width"])
            if boxes:
                box = max(named or boxes, key=lambda box: box["busy"])
                self.page.mouse.move(box["x"], box["y"])
                self.page.mouse.wheel(0, -400)
            self.page.wait_for_timeout(150)
        raise AssertionError(f"no span {name!r} was drawn")

    def click(self, box):
        """The text of the details that it opens."""
        title = "not traced|lost" if box["type"] == "gap" else "Python stack"
        self.page.mouse.click(box["x"], box["y"])
        if self.page.is_hidden("#details"):
            self.page.click("#details-tab")
        self.page.wait_for_selector(f"#details[aria-busy=false] h2:text-matches('{title}')")
        return self.text("#details")

    def press(self, key):
        self.page.keyboard.press(key)
        self.settle()

    def text(self, selector):
        return self.page.inner_text(selector)

    def wait_for_text(self, selector, text):
        expect(self.page.locator(selector)).to_contain_text(text, timeout=_TIMEOUT_MS)


@contextlib.contextmanager
def chromium(light=False):
    """`light` takes the headless shell, if there is one. It opens a page in half the CPU time."""
    program = light and shutil.which("chromium-headless-shell")
    program = program or shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("needs Chromium: apt install chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


@contextlib.contextmanager
def open_timeline(url, browser=None, **context):
    """Fails on leaving if the page logged an error, which includes breaking its CSP."""
    with contextlib.ExitStack() as stack:
        browser = browser or stack.enter_context(chromium())
        page = browser.new_page(**{"viewport": {"width": 1400, "height": 800}, **context})
        stack.callback(page.close)
        page.set_default_timeout(_TIMEOUT_MS)
        timeline = Timeline(page)
        page.goto(url)
        yield timeline
        assert not timeline.errors, timeline.errors


@contextlib.contextmanager
def serving(*paths, service=None):
    with open_listener("127.0.0.1:0") as listener:
        url = login_url(listener, "secret")
        server = create_server(service or list(paths), listener, "secret")
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


def colour_at(timeline, box):
    return tuple(
        timeline.page.evaluate(
            """({ x, y }) => {
                const canvas = document.getElementById("timeline");
                const top = canvas.getBoundingClientRect().top;
                return [...canvas.getContext("2d").getImageData(x, y - top, 1, 1).data];
            }""",
            {"x": box["x"] + box["width"] / 4, "y": box["y"]},
        )
    )
