"""Tests of the planner's report, generated from a replay and from a running daemon."""

import re

import pytest
import yaml

from tests.support import (
    DATA_DIRECTORY,
    make_demo_machine,
    make_physics_machine,
    make_simulator_source,
    read_endpoint,
    requires_data,
    run_cli,
    write_config,
)
from tests.support.browser import open_browser_page, requires_browser
from tests.support.daemons import run_daemon
from tests.support.trend_history import write_trend_history

pytestmark = [pytest.mark.slow, requires_browser]
MARKUP = "</script><img src=x onerror=document.title='run'>"


def read_report_summary(path):
    """Return the report's text before the evidence; assert that its charts render and fit on A4."""
    with open_browser_page() as page:
        page.goto(path.as_uri())
        page.locator(".js-plotly-plot").nth(5).wait_for()
        page.emulate_media(media="print")
        widths_px = page.locator(".js-plotly-plot .main-svg").evaluate_all(
            "plots => plots.map(plot => plot.getBoundingClientRect().width)"
        )
        assert max(widths_px) <= 186 / 25.4 * 96
        assert page.locator("img").count() == 0
        assert re.search(rb"MediaBox \[0 0 59[456]\S* 84[12]", page.pdf(prefer_css_page_size=True))
        return page.inner_text("main").partition("Evidence for")[0]


def test_report_shows_relative_time_for_undated_recording(tmp_path):
    config = write_config(
        tmp_path, make_demo_machine(name=MARKUP, source=make_simulator_source(["ball"], seconds=4))
    )
    run_cli("replay", config, "--report", tmp_path / "r.html")
    summary = read_report_summary(tmp_path / "r.html")
    assert MARKUP in summary
    assert "raised 2 s into the recordings" in summary


@requires_data
def test_report_dates_real_bearing_failure_from_file_names(tmp_path, monkeypatch):
    monkeypatch.setenv("TZ", "America/New_York")
    (machine,) = yaml.safe_load((DATA_DIRECTORY / "ims2/rig.yaml").read_text())["machines"]
    config = write_config(tmp_path, machine | {"alerts": {"on_delay_s": 60}})
    run_cli(
        "replay", config, DATA_DIRECTORY / "ims2/snapshots/[0-6]*", "--report", tmp_path / "r.html"
    )
    summary = read_report_summary(tmp_path / "r.html")
    assert "Damage to the outer race of bearing1" in summary
    assert "raised 16 Feb 2004" in summary
    assert re.search(
        r"began to rise at about 16 Feb 2004.*doubling every \d+ (hours|days)", summary
    )


def test_live_report_states_fault_growth_rate_and_recommended_action(tmp_path):
    config = write_config(
        tmp_path, make_physics_machine(["outer_race"]), make_demo_machine(name="well")
    )
    write_trend_history(tmp_path / "state", "m", days=90)
    with run_daemon(config, speed=4) as host:
        host.wait_for_message("alert")
        host.wait_for_message("verdict", len(host.messages), count=8)
        run_cli("report", tmp_path / "r.html", "--endpoint", read_endpoint(config))
    summary = read_report_summary(tmp_path / "r.html")
    assert re.search(
        r"outer race of idler_bearing.*doubling every (9|10|11) days.*order a spare.*well",
        summary,
        re.S,
    )
