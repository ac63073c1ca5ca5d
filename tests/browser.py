"""Chromium, driven through its DevTools pipe: a page that wants a cookie and clicks."""

import base64
import itertools
import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
FLAGS = [
    *("--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--remote-debugging-pipe"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]


class Page:
    def __init__(self, process):
        self._process, self._ids, self._rest, self._session = process, itertools.count(1), b"", {}
        self.events = []  # those that came before the latest answer
        target = self.send("Target.createTarget", url="about:blank")["targetId"]
        self._session = self.send("Target.attachToTarget", targetId=target, flatten=True)

    def send(self, method, **params):
        message = {"id": next(self._ids), "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while True:
            while b"\0" not in self._rest:
                more = self._process.stdout.read(2**16)
                assert more, "Chromium has ended"
                self._rest += more
            line, _, self._rest = self._rest.partition(b"\0")
            if (answer := json.loads(line)).get("id") == message["id"]:
                return answer["result"]
            self.events.append(answer)

    def evaluate(self, script):
        return self.send("Runtime.evaluate", expression=script)["result"].get("value")

    def wait_for(self, *texts, seconds=60):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            shown = self.evaluate("document.body?.innerText") or ""
            if all(text in shown for text in texts):
                return shown
            time.sleep(0.3)
        raise AssertionError(f"{[text for text in texts if text not in shown]} not in:\n{shown}")

    def unfold(self, pattern, seconds=60):
        """Click the arrow that is nearest to the text."""
        script = f"""{{
            let near = [...document.querySelectorAll('body *')]
                .findLast(each => RegExp({json.dumps(pattern)}).test(each.textContent.trim()));
            while (near && !near.querySelector('svg')) near = near.parentElement;
            near?.querySelector('svg').dispatchEvent(new MouseEvent('click', {{bubbles: true}}));
            Boolean(near)
        }}"""
        end = time.monotonic() + seconds
        while not self.evaluate(script):
            assert time.monotonic() < end, f"nothing on the page matches {pattern}"
            time.sleep(0.3)

    def screenshot(self, file):
        file.write_bytes(base64.b64decode(self.send("Page.captureScreenshot")["data"]))


@contextmanager
def open_page(profile):
    # Chromium reads from descriptor 3, and writes to 4.
    words = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "-", CHROMIUM, *FLAGS]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*words, f"--user-data-dir={profile}"], **pipes) as process:
        try:
            yield Page(process)
        finally:
            process.terminate()
