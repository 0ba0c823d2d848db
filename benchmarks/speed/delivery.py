"""Latency of the journal, the requests and the dashboard."""

import subprocess
import time
from functools import partial

from benchmarks import fixtures
from benchmarks.suite import Metric, Metrics, measure_min_time_s
from edge.client import Client
from tests.support import (
    make_demo_machine,
    read_endpoint,
    save_wav,
    simulate_samples,
    wait_until,
    write_config,
)
from tests.support.browser import open_browser_page, run_dashboard
from tests.support.daemons import open_raw_subscriber, start_cli_process
from tests.support.trend_history import write_trend_history

MONTH_S = 31 * 86_400
LONGEST_TASK_SCRIPT = """() => new Promise((done) => {
  let [longest, last] = [0, performance.now()];
  setInterval(() => {
    [longest, last] = [Math.max(longest, performance.now() - last), performance.now()];
  }, 4);
  setTimeout(() => done(longest), 10000);
})"""


def _wait_for_alerts(client: Client, count: int) -> None:
    next(message for message in client.follow() if message["kind"] == "verdict")
    wait_until(lambda: len(client.request("snapshot")["active"]) >= count)


def measure_delivery() -> Metrics:
    """Measure request and event latency through the client, against a running daemon."""
    with fixtures.create_temp_directory() as directory:
        write_trend_history(directory / "state", "m", days=31)
        config = write_config(directory, make_demo_machine(["ball"]))
        with (
            start_cli_process("run", config, stderr=subprocess.DEVNULL),
            Client(read_endpoint(config)) as client,
        ):
            _wait_for_alerts(client, 1)
            waits_s = []
            for _ in range(20):
                start_s = time.perf_counter()
                with open_raw_subscriber(read_endpoint(config), b"heartbeat.") as received:
                    assert wait_until(received)[0]["active"]
                waits_s.append(time.perf_counter() - start_s)
            yield Metric(
                "A late subscriber sees the active alerts, worst of 20",
                max(waits_s),
                "s",
                at_most=1,
            )
            (alert,) = client.request("snapshot")["active"]
            elapsed_s = measure_min_time_s(
                lambda: [
                    client.request("shelve", id=alert["id"], by="me", for_s=60, note=str(number))
                    for number in range(3000)
                ],
                1,
            )
            yield Metric("An event committed, published and answered", elapsed_s / 3, "ms")
            yield Metric(
                "History of 3,000 events",
                1000 * measure_min_time_s(lambda: list(client.history())),
                "ms",
            )
            for op, fields in {
                "snapshot": {},
                "spectra": {"machine": "m"},
                "trends": {"machine": "m", "last_s": MONTH_S},
            }.items():
                elapsed_s = measure_min_time_s(partial(client.request, op, **fields))
                yield Metric(f"Request `{op}`", 1000 * elapsed_s, "ms")
            yield Metric(
                "A capture",
                1000 * measure_min_time_s(lambda: client.capture(alert["captures"][0])),
                "ms",
            )


def measure_dashboard() -> Metrics:
    """Measure the dashboard in Chromium, on the same cores as a daemon with 128 machines."""
    with fixtures.create_temp_directory() as directory:
        write_trend_history(directory / "state", "m0", days=365)
        files = [
            save_wav(directory / f"{n}.wav", simulate_samples(faults, 20))
            for n, faults in enumerate((["ball"], []))
        ]
        sources = [{"type": "replay", "files": str(file), "loop": True} for file in files]
        large_hop = {"window": {"hop": 2048}}  # a larger hop leaves CPU time for the browser
        config = write_config(
            directory,
            *(
                make_demo_machine(name=f"m{n}", source=sources[n % 2], **large_hop)
                for n in range(128)
            ),
        )
        with (
            start_cli_process("run", config, stderr=subprocess.DEVNULL) as daemon,
            Client(read_endpoint(config)) as client,
            run_dashboard(read_endpoint(config)) as address,
            open_browser_page() as browser_tab,
        ):
            _wait_for_alerts(client, 64)
            opening_s = measure_min_time_s(
                lambda: (
                    browser_tab.goto(address),
                    browser_tab.locator(".card").nth(127).wait_for(),
                ),
                1,
            )
            yield Metric("The overview opens", opening_s, "s")
            browser_tab.wait_for_function("() => window.Plotly")
            yield Metric(
                "Its longest freeze in 10 s", browser_tab.evaluate(LONGEST_TASK_SCRIPT), "ms"
            )
            is_drawn_script = (
                "(count) => document.querySelector('.js-plotly-plot')?.data?.[0].x.length >= count"
            )
            yield Metric(
                "A machine's page draws",
                measure_min_time_s(
                    lambda: (
                        browser_tab.goto(f"{address}/#0/m0"),
                        browser_tab.wait_for_function(is_drawn_script, arg=1),
                    ),
                    1,
                ),
                "s",
            )
            browser_tab.get_by_label("Range").select_option(label="Week")
            browser_tab.get_by_label("Part").select_option(label="idler_bearing")
            browser_tab.wait_for_timeout(3000)
            year_s = measure_min_time_s(
                lambda: (
                    browser_tab.get_by_label("Range").select_option(label="Year"),
                    browser_tab.wait_for_function(is_drawn_script, arg=2000),
                ),
                1,
            )
            yield Metric("A year of a defect's trend draws", year_s, "s", at_most=1)
            is_silent_script = (
                "() => document.getElementById('tally').innerText.includes('128 silent')"
            )
            silent_s = measure_min_time_s(
                lambda: (daemon.kill(), browser_tab.wait_for_function(is_silent_script)), 1
            )
            yield Metric("A killed daemon is shown as silent", silent_s, "s", at_most=5)
