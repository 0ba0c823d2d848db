"""Display of the motor and named frequencies, in the report of a machine without a gearbox."""

import pytest

from tests.edge.test_known_sources import make_pump
from tests.support import run_cli, write_config
from tests.support.browser import open_browser_page, requires_browser

pytestmark = [pytest.mark.slow, requires_browser]


def test_report_shows_states_trends_and_markers(tmp_path):
    config = write_config(tmp_path, make_pump(["motor.electrical", "hiss.increase"], gearbox=None))
    run_cli("replay", config, "--report", path := tmp_path / "report.html")
    with open_browser_page() as page:
        page.goto(path.as_uri())
        page.get_by_text("Defect lines of motor, mm/s and g").wait_for()
        page.get_by_text("Defect lines of hiss, g").wait_for()
        page.get_by_text("rotor_bar_sidebands, g").wait_for()
        page.get_by_text("hiss.band_high").first.wait_for()
        expected = {
            "motor": "electrical",
            "vane_pass": "nothing found",
            "fan": "ignored",
            "hiss": "increase",
        }
        for part, state in expected.items():
            assert page.inner_text(f'[id="part {part}"]').endswith(state)
