"""The report's size and speed: python -m benchmarks.report [--nodes N] [--profile FILE]

Without --profile it records examples/projects/distilgpt2.py, in the environment that
`make bench` builds.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import hotstep
from benchmarks.figures import report
from tests.report.browser import CHROMIUM, chromium
from tests.report.profiles import large
from tests.shared_files import EXAMPLES, ROOT

PROJECTS_PYTHON = ROOT / "build/envs/projects/bin/python"

# Milliseconds from an action until the browser has drawn its result and is idle again.
_TIMED = """async (action) => {
    const start = action ? performance.now() : 0;
    const find = (selector) => document.querySelector(selector);
    while (!find("nav a")) await new Promise(requestAnimationFrame);
    if (action?.text) {
        find(action.on).value = action.text;
        find(action.on).dispatchEvent(new Event("input"));
    } else if (action) find(action.on).dispatchEvent(new MouseEvent("click", { bubbles: true }));
    for (let frames = 0; frames < 3; frames++) await new Promise(requestAnimationFrame);
    return performance.now() - start;
}"""
_ACTIONS = {
    "open": None,
    "draw the flame graph": {"on": "nav [data-route=flame]"},
    "search it": {"on": "main input", "text": "aten"},
    "zoom it": {"on": ".flame g:nth-of-type(4)"},
    "draw the timeline": {"on": "nav [data-route=timeline]"},
    "show the source": {"on": "nav [data-route=source]"},
    "show the functions": {"on": "nav [data-route=functions]"},
    "sort them": {"on": "th:nth-child(3) button"},
    "show the tree": {"on": "nav [data-route=tree]"},
}


def measure(browser, name, profile, folder, repeats, most_bytes=None):
    path = folder / "page.html"
    start = time.perf_counter()
    profile.report(path)
    name = f"{name} ({len(profile.data.nodes):,} nodes)"
    report(f"{name}: write the page", f"{time.perf_counter() - start:.2f} s")
    size = path.stat().st_size
    target = (f"under {most_bytes / 1e6:g} MB", size < most_bytes) if most_bytes else ()
    report(f"{name}: size", f"{size / 1e6:.2f} MB", *target)
    times = {action: [] for action in _ACTIONS}
    for _ in range(repeats):
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.goto(path.as_uri())
        for action, how in _ACTIONS.items():
            times[action].append(page.evaluate(_TIMED, how))
        page.close()
    for action, each in times.items():
        median = statistics.median(each)
        report(f"{name}: {action}", f"{median:.0f} ms", "within 1 s", median < 1000)


def record_distilgpt2(folder):
    output, script = folder / "distilgpt2.hotstep", EXAMPLES / "projects/distilgpt2.py"
    command = [PROJECTS_PYTHON, "-m", "hotstep", "run", "-o", output, script]
    subprocess.run(command, check=True, capture_output=True)
    return output


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--profile", type=Path, help="a recording to use in place of distilgpt2's")
    arguments = parser.parse_args()
    if CHROMIUM is None:
        raise SystemExit("this needs chromium on PATH")
    if not arguments.profile and not PROJECTS_PYTHON.exists():
        raise SystemExit("this needs transformers: run `make bench`, or give --profile")
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        folder, repeats = Path(scratch), arguments.repeats
        path = arguments.profile or record_distilgpt2(folder)
        measure(browser, path.stem, hotstep.load(path), folder, repeats, most_bytes=2e6)
        measure(browser, "large tree", hotstep.Profile(large(arguments.nodes)), folder, repeats)


if __name__ == "__main__":
    main()
