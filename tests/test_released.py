"""Compatibility of the current code with the first release, extracted from the git history."""

import json
import re
import subprocess
import sys

import pytest

from edge.client import Client
from tests.support import (
    REPOSITORY_ROOT,
    make_demo_machine,
    make_physics_machine,
    read_endpoint,
    wait_until,
    write_config,
)
from tests.support.daemons import open_raw_subscriber, run_daemon

RELEASE_COMMIT = "b11cc5b"
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def release_directory(tmp_path_factory):
    """Return a directory with the first release's source tree."""
    archive = subprocess.run(
        ["git", "archive", RELEASE_COMMIT], cwd=REPOSITORY_ROOT, capture_output=True
    )
    if archive.returncode:
        pytest.skip("the release's commit is not in this clone")
    directory = tmp_path_factory.mktemp("released")
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    return directory


def run_released_cli(release_directory, *arguments):
    """Run the first release's CLI and return its standard output."""
    command = [sys.executable, "-m", "edge", *map(str, arguments)]
    return subprocess.run(
        command, cwd=release_directory, check=True, capture_output=True, text=True
    ).stdout


def test_state_written_by_first_release_loads_completely(release_directory, tmp_path):
    baseline_config = write_config(tmp_path, make_physics_machine())
    run_released_cli(
        release_directory, "baseline", baseline_config, "--seconds", 20, "--out", tmp_path / "b"
    )
    stored = {"baseline": "b", "model": str(release_directory / "edge/data/demo.bundle")}
    config = write_config(tmp_path, make_physics_machine(["outer_race"]) | stored)
    command = [sys.executable, "-m", "edge", "run", config]
    with (
        open_raw_subscriber(read_endpoint(config), b"alert.") as received,
        Client(read_endpoint(config)) as client,
        subprocess.Popen(command, cwd=release_directory) as daemon,
    ):
        try:
            alert = wait_until(lambda: [a for a in received() if a["witness"] == "physics"])[0]
            client.request("ack", id=alert["id"], by="day shift", note="seen")
            client.request("shelve", id=alert["id"], by="day shift", for_s=1e7)
            history = list(client.history())
        finally:
            daemon.terminate()
    assert "mode" not in alert
    with run_daemon(config) as harness:
        harness.wait_for_message("verdict", state="faulty", count=10)
        assert list(harness.client.history())[: len(history)] == history
        snapshot = harness.client.request("snapshot")
        (active,) = [entry for entry in snapshot["active"] if entry["id"] == alert["id"]]
        assert harness.client.capture(alert["captures"][0]).startswith(b"RIFF")
        assert "rms_g.x" in harness.client.request("trends", machine="m", last_s=3e9)["series"]
    assert (active["acknowledged"], active["shelved"]) == (
        history[-1]["acknowledged"],
        history[-1]["shelved"],
    )
    assert not harness.get_messages("alert", fault=alert["fault"], event="raised")


def test_first_release_clients_work_with_current_daemon(release_directory, tmp_path):
    config = write_config(tmp_path, make_demo_machine(["ball"]))
    endpoint = read_endpoint(config)
    examples = re.findall(
        r"(?ms)^```python\n(.*?)^```", (release_directory / "docs/messages.md").read_text()
    )
    programs = [["-c", code.replace("tcp://127.0.0.1:5556", endpoint)] for code in examples]
    programs.append(["-m", "edge", "watch", endpoint])
    assert len(programs) == 3
    with run_daemon(config, speed=4) as harness:
        alert_id = harness.wait_for_message("alert")["id"]
        run_released_cli(
            release_directory, "alerts", "ack", alert_id, "--by", "me", "--endpoint", endpoint
        )
        for program in programs:
            with (
                (tmp_path / "out").open("w") as output_file,
                subprocess.Popen(
                    [sys.executable, *program], cwd=release_directory, stdout=output_file
                ) as child,
            ):
                try:
                    for _ in range(60):
                        since = len(harness.messages)
                        harness.client.request("shelve", id=alert_id, by="me", for_s=1)
                        harness.wait_for_message("alert", since, event="unshelved")
                        if printed := "unshelved ball" in (tmp_path / "out").read_text().lower():
                            break
                    assert printed and child.poll() is None
                finally:
                    child.kill()
        listed = run_released_cli(
            release_directory, "alerts", "list", "--json", "--endpoint", endpoint
        )
    assert json.loads(listed)["acknowledged"]["by"] == "me"
