"""A person at the console, in a real headless Chromium."""

import contextlib
import os
import shutil

from selenium import webdriver
from selenium.common.exceptions import WebDriverException
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.support.select import Select

from . import eventually
from .websub import TOOLS

QUIET = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
QUIET += " disable-sync disable-dev-shm-usage no-proxy-server"
VISIBLE = """
    const [selector, words, near] = arguments;
    const rank = (it) => it.innerText.trim() === words ? 0 : 1;
    return [...document.querySelectorAll(selector)]
        .filter((it) => it.checkVisibility() && it.innerText.trim().startsWith(words))
        .filter((it) => !near || it.closest("li, article, section, .card")?.innerText.includes(near))
        .sort((one, other) => rank(one) - rank(other))[0];
"""


class Chromiums:
    """Lends browsers to one test after another, since a start takes longer than most tests."""

    def __init__(self):
        self.started, self.idle = [], []

    def _start(self):
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium")
        options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
        for flag in QUIET.split() + (["no-sandbox"] if os.geteuid() == 0 else []):
            options.add_argument(f"--{flag}")
        self.started.append(webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options))
        return self.started[-1]

    @contextlib.contextmanager
    def lend(self):
        driver = self.idle.pop() if self.idle else self._start()
        yield driver
        # One that cannot be reset, as when a dialog is open, is not lent again.
        with contextlib.suppress(WebDriverException):
            _reset(driver)
            self.idle.append(driver)

    def close(self):
        for driver in self.started:
            driver.quit()


def _reset(driver):
    """A new tab has none of the old ones' storage and settings."""
    old_tabs = driver.window_handles
    driver.switch_to.new_window("tab")
    new_tab = driver.current_window_handle
    for tab in old_tabs:
        driver.switch_to.window(tab)
        driver.close()
    driver.switch_to.window(new_tab)
    driver.execute_cdp_cmd("Network.clearBrowserCookies", {})
    driver.get_log("browser")


class Browser:
    def __init__(self, gateway, driver):
        self.gateway, self.driver, self.run = gateway, driver, driver.execute_script
        self.view(1280)

    def view(self, width, scheme="light"):
        metrics = dict(width=width, height=800, deviceScaleFactor=1, mobile=False)
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        features = [dict(name="prefers-color-scheme", value=scheme)]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", dict(features=features))

    def open(self, path):
        self.driver.get(path if "://" in path else self.gateway.api + path)
        return self

    def sign_in(self, token):
        self.open("/sign-in").fill("Token", token).press("Sign in")
        # The form's own page has the same header, if somebody is signed in already.
        eventually(lambda: "/sign-in" not in self.driver.current_url, "the answer to the form")
        return self.sees("Subscriptions", "header")

    def _try(self, script, *arguments):
        try:
            return self.run(script, *arguments)
        except WebDriverException:  # The page is being left.
            return None

    def text(self, selector="main"):
        return self._try("return document.querySelector(arguments[0])?.innerText", selector) or ""

    def all(self, selector):
        return self.run("return [...document.querySelectorAll(arguments[0])].map((it) => it.innerText)", selector)

    def sees(self, words, selector="main"):
        def is_shown():
            return words in self.text(selector) and self._try("return document.readyState") == "complete"

        eventually(is_shown, lambda: f"{words!r}; the page says {self.text('body')!r}")
        return self

    def _find(self, selector, words, near):
        return eventually(lambda: self._try(VISIBLE, selector, words, near), lambda: f"{words!r} in {self.text()!r}")

    def fill(self, label, value, near=None):
        """Finds the control by its label, as a person does."""
        control = self.run("return arguments[0].control", self._find("main label", label, near))
        if control.tag_name == "select":
            Select(control).select_by_visible_text(value)
        elif isinstance(value, bool):
            if control.is_selected() != value:
                control.click()
        else:
            control.clear()
            control.send_keys(value)
        return self

    def chosen(self, label):
        return self.run("return arguments[0].control.selectedOptions[0].text", self._find("main label", label, None))

    def value(self, label):
        return self.run("return arguments[0].control.value", self._find("main label", label, None))

    def without_script(self):
        self.driver.execute_cdp_cmd("Network.enable", {})
        self.driver.execute_cdp_cmd("Network.setBlockedURLs", dict(urls=["*.js"]))
        return self

    def press(self, words, near=None, confirming=False):
        self._find("main :is(button, a, summary)", words, near).click()
        if confirming:
            self.driver.switch_to.alert.accept()
        return self

    def complaints(self):
        """Script errors and breaches of the content security policy."""
        return [line["message"] for line in self.driver.get_log("browser") if line["source"] != "network"]

    def faults(self):
        """All that axe-core finds, and any need to scroll sideways."""
        self.run((TOOLS / "node_modules/axe-core/axe.min.js").read_text())
        found = self.driver.execute_async_script("axe.run({preload: false}).then((it) => arguments[0](it.violations))")
        overflows = self.run("return document.documentElement.scrollWidth > innerWidth")
        return [(it["id"], it["nodes"][0]["html"]) for it in found] + ["overflow"] * overflows

    def photograph(self, file):
        size = self.run("const it = document.documentElement; return {width: it.clientWidth, height: it.scrollHeight}")
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", dict(size, deviceScaleFactor=1, mobile=False))
        self.driver.save_screenshot(str(file))
