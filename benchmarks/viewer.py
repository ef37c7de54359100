"""Time the viewer against OHIF served by Orthanc, in alternating runs, and measure its memory use over many cases.

apt-get install orthanc orthanc-dicomweb iproute2; npm pack @ohif/app@3.13.2; tar xzf ohif-app-3.13.2.tgz
READERSTUDY_TEST_DATA=DATA python -m benchmarks.viewer --ohif package/dist
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from playwright.sync_api import Page, Playwright, sync_playwright

from benchmarks import viewer_servers as servers
from benchmarks.viewer_servers import ORTHANC_URL, READERSTUDY_URL

CHROMIUM_OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
NETWORKS: dict[str, dict[str, float] | None] = {
    "Same machine": None,
    "40 ms, 50 Mbit/s": {"latency": 40, "downloadThroughput": 50e6 / 8, "uploadThroughput": 50e6 / 8},
}
SCROLL_STEP_COUNT = 60
IDLE_CPU_SECONDS = 0.015
MAX_IDLE_CHECKS = 20
TIMEOUT_MS = 90_000
NEXT_CASE_SCRIPT = "probe.timeToImage(() => document.getElementById('next').click())"
OPEN_STUDY_SCRIPT = """uid => probe.timeToImage(() => {
    history.pushState(null, "", "/ohif/viewer?StudyInstanceUIDs=" + uid);
    dispatchEvent(new PopStateEvent("popstate"));
})"""
STUDY_LIST_SCRIPT = "history.pushState(null, '', '/ohif/'); dispatchEvent(new PopStateEvent('popstate'))"
# Row title: (readerstudy metric, OHIF metric).
COMPARED_METRICS = {
    "First image, cold": ("cold", "cold"),
    "First image, from sending the login form": ("login", "cold"),
    "First image of four panes, cold": ("four panes", "cold"),
    "An image in each of four panes, cold": ("all four panes", "cold"),
    "Items unlocked, cold": ("unlocked", "cold"),
    "Next case: image": ("next", "next"),
    "Next case: items unlocked": ("next unlocked", "next"),
}
Metrics = dict[str, float]


def enter_network_namespace() -> None:
    """Re-execute the benchmark in a loopback-only network namespace, because Orthanc listens on every interface."""
    if "--isolated" not in sys.argv:
        command = [sys.executable, *sys.orig_argv[1:], "--isolated"]
        os.execvp("unshare", ["unshare", "--net", "--map-root-user", *command])
    if subprocess.run(["ip", "-brief", "link", "show", "up"], check=True, capture_output=True).stdout:
        sys.exit("Expected a new network namespace, but an interface is already up.")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def get_browser_processes(page: Page) -> list[dict[str, Any]]:
    assert page.context.browser
    devtools = page.context.browser.new_browser_cdp_session()
    processes = devtools.send("SystemInfo.getProcessInfo")["processInfo"]
    devtools.detach()
    return processes


def wait_until_idle(page: Page) -> None:
    """Wait until the browser's CPU use is negligible, to exclude start-up and background work from the next timing."""
    cpu_seconds = 0.0
    for _ in range(MAX_IDLE_CHECKS):
        page.wait_for_timeout(500)
        previous_cpu_seconds, cpu_seconds = (
            cpu_seconds,
            sum(process["cpuTime"] for process in get_browser_processes(page)),
        )
        if cpu_seconds - previous_cpu_seconds < IDLE_CPU_SECONDS:
            return


@contextmanager
def open_cold_page(playwright: Playwright, network: dict[str, float] | None = None, **options: Any) -> Iterator[Page]:
    """Yield a page in a new browser process with empty caches, throttled to `network` if given."""
    with playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_OFFLINE_FLAGS) as browser:
        page = browser.new_page(viewport={"width": 1366, "height": 650}, **options)
        page.set_default_timeout(TIMEOUT_MS)
        page.add_init_script(path=Path(__file__).with_name("viewer_probe.js"))
        if network:
            devtools = page.context.new_cdp_session(page)
            devtools.send("Network.enable")
            devtools.send("Network.emulateNetworkConditions", {"offline": False, **network})
        wait_until_idle(page)
        yield page


def wait_for_timestamp(page: Page, probe_property: str) -> float:
    for _ in range(TIMEOUT_MS // 100):
        if (milliseconds := page.evaluate(f"probe.{probe_property}")) is not None:
            return milliseconds
        page.wait_for_timeout(100)
    raise TimeoutError(f"No {probe_property} at {page.url}")


def measure_scroll_rates(page: Page) -> Metrics:
    wait_until_idle(page)
    forward_rate, backward_rate = (
        page.evaluate(f"probe.scroll({SCROLL_STEP_COUNT}, {direction})") for direction in (1, -1)
    )
    return {"new slices": forward_rate, "seen slices": backward_rate}


def log_in(page: Page, read_path: str) -> float:
    page.goto(READERSTUDY_URL + read_path)
    page.fill("[name=username]", servers.READER)
    page.fill("[name=password]", servers.PASSWORD)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    return wait_for_timestamp(page, "imageAt")


def wait_for_volumes(page: Page, volume_count: int) -> None:
    """Wait until the page has downloaded `volume_count` volumes: one per opened case, plus one prefetched."""
    wait_for_timestamp(page, f"volumesAt[{volume_count - 1}]")


def time_readerstudy(playwright: Playwright, network: dict[str, float] | None, read_paths: list[str]) -> Metrics:
    read_path = read_paths[0]
    with open_cold_page(playwright, network) as page:
        metrics, storage_state = {"login": log_in(page, read_path)}, page.context.storage_state()
    with open_cold_page(playwright, network, storage_state=storage_state) as page:
        page.goto(READERSTUDY_URL + read_paths[-1])
        metrics["four panes"] = wait_for_timestamp(page, "imageAt")
        metrics["all four panes"] = wait_for_timestamp(page, "allPanesAt")
        assert page.locator(".pane[data-drawn]").count() == servers.PANE_COUNT
    with open_cold_page(playwright, network, storage_state=storage_state) as page:
        page.goto(READERSTUDY_URL + read_path)
        wait_for_volumes(page, 2)
        metrics |= {
            "cold": wait_for_timestamp(page, "imageAt"),
            "unlocked": wait_for_timestamp(page, "unlockedAt"),
            **measure_scroll_rates(page),
        }
        wait_until_idle(page)
        return metrics | page.evaluate(NEXT_CASE_SCRIPT)


def time_ohif(playwright: Playwright, network: dict[str, float] | None, study_uids: list[str]) -> Metrics:
    with open_cold_page(playwright, network) as page:
        page.goto(f"{ORTHANC_URL}/ohif/index.html?StudyInstanceUIDs={study_uids[0]}")
        metrics = {"cold": wait_for_timestamp(page, "imageAt")}
        metrics |= measure_scroll_rates(page)
        page.evaluate(STUDY_LIST_SCRIPT)
        wait_until_idle(page)
        return metrics | {"next": page.evaluate(OPEN_STUDY_SCRIPT, study_uids[1])["next"]}


def format_report_rows(readerstudy_runs: list[Metrics], ohif_runs: list[Metrics]) -> Iterator[str]:
    def compute_median(runs: list[Metrics], name: str) -> float:
        return statistics.median(run[name] for run in runs)

    for title, (readerstudy_metric, ohif_metric) in COMPARED_METRICS.items():
        readerstudy_median, ohif_median = (
            compute_median(readerstudy_runs, readerstudy_metric),
            compute_median(ohif_runs, ohif_metric),
        )
        yield (
            f"| {title} | {readerstudy_median:.0f} ms | {ohif_median:.0f} ms | "
            f"{ohif_median / readerstudy_median:.1f}× |"
        )
    for name in ("new slices", "seen slices"):
        readerstudy_median, ohif_median = compute_median(readerstudy_runs, name), compute_median(ohif_runs, name)
        ratio = f"{readerstudy_median / ohif_median:.1f}×" if ohif_median else "OHIF drew none"
        yield f"| Scrolling through {name} | {readerstudy_median:.0f} /s | {ohif_median:.0f} /s | {ratio} |"


def measure_memory(playwright: Playwright, read_path: str, case_count: int) -> Iterator[str]:
    """Yield table rows of the browser processes' total proportional set size, without forcing garbage collection."""
    sizes_by_quintile = defaultdict(list)
    with open_cold_page(playwright) as page:
        log_in(page, read_path)
        for case_index in range(case_count):
            wait_for_volumes(page, case_index + 2)
            page.evaluate("probe.scroll(2, 1)")
            if case_index % 20 == 0:
                page.keyboard.press("v")
                page.get_by_text("Coronal reformat").wait_for()
            smaps = "".join(
                Path(f"/proc/{process['id']}/smaps_rollup").read_text() for process in get_browser_processes(page)
            )
            sizes_by_quintile[5 * case_index // case_count].append(
                sum(map(int, re.findall(r"^Pss: +(\d+)", smaps, re.MULTILINE))) / 1024
            )
            page.evaluate(NEXT_CASE_SCRIPT)
    for quintile, sizes in sizes_by_quintile.items():
        case_range = f"{quintile * case_count // 5 + 1} to {(quintile + 1) * case_count // 5}"
        yield f"| {case_range} | {statistics.median(sizes):.0f} MB | {max(sizes):.0f} MB |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ohif", type=Path, required=True, help="the dist folder of @ohif/app")
    parser.add_argument("--repeats", type=int, default=5, help="0 skips the timings")
    parser.add_argument("--cases", type=int, default=200, help="0 skips the memory run")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    enter_network_namespace()
    volume = servers.load_head_volume(Path(os.environ["READERSTUDY_TEST_DATA"]))
    with (
        tempfile.TemporaryDirectory() as directory,
        servers.run_readerstudy_server(volume, scratch_directory := Path(directory), options.cases + 3) as read_paths,
        sync_playwright() as playwright,
    ):
        if options.repeats:
            servers.install_ohif(options.ohif, scratch_directory)
            with servers.run_orthanc(scratch_directory, compress=False):
                study_uids = [servers.store_study(volume, scratch_directory / name) for name in ("first", "second")]
            for title, network in NETWORKS.items():
                # Orthanc's compression slows OHIF on loopback, and speeds it up on the throttled network.
                with servers.run_orthanc(scratch_directory, compress=network is not None):
                    runs = [
                        (time_readerstudy(playwright, network, read_paths), time_ohif(playwright, network, study_uids))
                        for _ in range(options.repeats)
                    ]
                print(f"| {title} | readerstudy | OHIF | Ratio |\n|---|---|---|---|")
                print(*format_report_rows(*map(list, zip(*runs, strict=True))), "", sep="\n", flush=True)
        if options.cases:
            print("| Cases | Median | Highest |\n|---|---|---|")
            print(*measure_memory(playwright, read_paths[0], options.cases), sep="\n")


if __name__ == "__main__":
    main()
