"""Frames a second of `reverie play`, with the real game beside the dream.

The server, the game and Chromium all share one core. The page is told to go as fast as it can.
"""

import argparse
import signal
import subprocess
import sys

from playwright.sync_api import sync_playwright
from turns import race, use_one_core

# Counts the pictures that the page loads, for two seconds. A dream that ends is begun again.
COUNT = """async () => {
    const get = (id) => document.getElementById(id);
    let frames = 0;
    const note = () => {
        frames += 1;
        if (get("status").className) get("restart").click();
    };
    get("dream").addEventListener("load", note);
    get("restart").click();
    await new Promise((done) => setTimeout(done, 2000));
    get("dream").removeEventListener("load", note);
    return frames;
}"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agent", nargs="?", default="zoo:doom-dreamer")
    command = [sys.executable, "-m", "reverie", "play", parser.parse_args().agent, "--no-browser"]
    use_one_core()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            with sync_playwright() as playwright:
                offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
                browser = playwright.chromium.launch(
                    executable_path="/usr/bin/chromium", args=[offline]
                )
                page = browser.new_page()
                page.goto(server.stdout.readline())
                page.wait_for_selector("#main")
                page.eval_on_selector("#speed", "input => input.value = input.max = 10")
                page.keyboard.press("t")
                race({"Frames in Chromium": lambda: page.evaluate(COUNT)}, [])
        finally:
            server.send_signal(signal.SIGINT)


if __name__ == "__main__":
    main()
