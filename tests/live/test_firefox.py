"""The page's main paths in a stock Firefox. Playwright cannot drive one, so Selenium does."""

import json
import re

import pytest

from tests.support.browser import BOXES, serving
from tests.support.harness import wait_until
from tests.support.paths import REPOSITORY
from tests.support.recordings import HOSTILE, hostile, training
from tests.support.stepping import TRACED, stepping
from tracer.model.text import printable

pytestmark = pytest.mark.exhaustive

PROGRAMS = REPOSITORY / ".pythons/firefox/bin"


class Page:
    def __init__(self, driver):
        from selenium.webdriver import ActionChains

        self.driver = driver
        self.actions = lambda: ActionChains(driver, duration=0)
        self.errors = []
        driver.script.add_javascript_error_handler(lambda error: self.errors.append(error.text))

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def text(self, selector):
        """Of the first match, if there is one and it is shown."""
        script = "const n = document.querySelector(arguments[0]); "
        script += "return n?.checkVisibility() ? n.innerText || n.value || '' : ''"
        return self.driver.execute_script(script, selector)

    def wait_for_text(self, selector, words):
        wait_until(lambda: words in self.text(selector), f"{selector} says {words!r}", 0.1)

    def press(self, keys):
        self.actions().send_keys(keys).perform()

    def spans(self):
        wait_until(lambda: self.find("#timeline").get_attribute("aria-busy") == "false", "drawn")
        # `execute_script` has a realm of its own, where an import would start a second page.
        answer = self.driver.script.execute(f"async () => JSON.stringify(await ({BOXES})())")
        boxes = json.loads(answer["value"])
        return [box for box in boxes if box["type"] == "span"]

    def click(self, box):
        actions = self.actions()
        actions.w3c_actions.pointer_action.move_to_location(box["x"], box["y"]).click()
        actions.perform()


@pytest.fixture(scope="module")
def firefox():
    if not (PROGRAMS / "geckodriver").exists():
        pytest.skip("needs Firefox: run scripts/setup-firefox.sh")
    from selenium import webdriver

    options = webdriver.FirefoxOptions()
    options.binary_location = str(PROGRAMS / "FirefoxApp/firefox")
    options.enable_bidi = True
    options.add_argument("--headless")
    options.set_preference("network.dns.disabled", True)  # it needs loopback alone
    options.set_preference("network.proxy.type", 0)
    service = webdriver.FirefoxService(str(PROGRAMS / "geckodriver"))
    with webdriver.Firefox(options, service) as driver:
        driver.set_window_size(1400, 900)
        yield Page(driver)


@pytest.fixture
def page(firefox):
    firefox.errors.clear()
    yield firefox
    firefox.driver.get("about:blank")
    assert not firefox.errors


def test_a_pasted_token_a_span_a_search_and_every_tab(page, tmp_path):
    with serving(training(tmp_path, seconds=3)) as url:
        page.driver.get(f"{url}x")
        page.wait_for_text("#login-problem", "The token is wrong")
        page.find("#token").send_keys("“secret”")
        page.find("#login button").click()
        page.wait_for_text("#details", "out = model(batch)")
        page.click(next(box for box in page.spans() if box["name"] == "aten::linear"))
        page.wait_for_text("#details", "float32[64, 512], float32[512, 512]")
        for tab, words in {
            "table": "aten::linear",
            "flame": "train.py:31",
            "source": "return decode(path)",
        }.items():
            page.find(f"#{tab}-tab").click()
            page.wait_for_text(f"#{tab}", words)
        page.press("l")
        page.wait_for_text("#hint", "Only a live recording")
        page.press("/linear")
        wait_until(lambda: {box["matches"] for box in page.spans()} == {True, False}, "found")
        assert all(box["matches"] == ("linear" in box["name"]) for box in page.spans())


def test_steps_and_a_reload(page, tmp_path):
    with serving(stepping(tmp_path, ranks=(0, 1))) as url:
        page.driver.get(url)
        page.wait_for_text("#step-number", str(TRACED[-1]))
        page.find("#step-tab").click()
        page.press(",")
        page.wait_for_text("#step", f"Step {TRACED[-1] - 1}")
        wait_until(lambda: f"step={TRACED[-1] - 1}" in page.driver.current_url, "it is kept")
        page.driver.refresh()
        page.wait_for_text("#step", f"Step {TRACED[-1] - 1}")


def test_hostile_names_are_only_text(page, tmp_path):
    with serving(hostile(tmp_path)) as url:
        page.driver.get(url)
        page.click(wait_until(page.spans, "there is a span")[0])
        page.wait_for_text("#details h2", printable(HOSTILE))
        assert len(page.driver.find_elements("css selector", "img")) == 1  # the logo


def test_the_end_of_a_job(page, attach, job):
    tracer = attach(job, "--listen", "127.0.0.1:0")
    page.driver.get(re.search(r"http://\S+", tracer.announcement)[0])
    page.wait_for_text("#live", "live")
    page.find("#table-tab").click()
    job.call("leaf", 1, 777)
    job.process.kill()
    tracer.finish()
    page.wait_for_text("#status", "tracer has ended")
    assert "was killed by SIGKILL" in page.text("#status")
    page.wait_for_text("#table tbody", "777")
