"""Tests of the `replay` source with `watch: true`."""

import os
from collections import Counter
from pathlib import Path

import pytest

from tests.support import (
    make_demo_machine,
    run_cli,
    save_wav,
    simulate_samples,
    wait_until,
    write_config,
)
from tests.support.daemons import run_daemon


@pytest.fixture
def config(tmp_path):
    (tmp_path / "drop").mkdir()
    source = {"type": "replay", "files": "drop", "watch": True, "settle_s": 0.5}
    return write_config(tmp_path, make_demo_machine(source=source))


def count_segments_by_file(*hosts):
    """Count the analyzed segments per file name across all `hosts`."""
    return Counter(
        Path(result["file"]).name
        for host in hosts
        for result in host.get_messages("verdict")
        if result["levels"]
    )


def test_each_complete_file_is_analyzed_exactly_once_across_restarts(config, tmp_path):
    directory = tmp_path / "drop"
    wav_bytes = save_wav(tmp_path / "b", simulate_samples(seconds=3)).read_bytes()
    assert "more are watched for" in run_cli("check", config).stdout
    with run_daemon(config, speed=1) as first_run, (directory / "b.wav").open("wb") as partial_file:
        partial_file.write(wav_bytes[:100_000])
        partial_file.flush()
        save_wav(directory / "c.wav.part", simulate_samples(seconds=2))
        save_wav(directory / "a.wav", simulate_samples(seconds=4))
        wait_until(lambda: count_segments_by_file(first_run) == {"a.wav": 4})
        partial_file.write(wav_bytes[100_000:])
        partial_file.close()
        save_wav(directory / "long.wav", simulate_samples(seconds=60))
        first_run.wait_for_message("verdict", count=12)
    assert 0 < count_segments_by_file(first_run)["long.wav"] < 60
    (directory / "c.wav.part").rename(directory / "z.wav")
    with run_daemon(config, speed=1) as second_run:
        wait_until(lambda: count_segments_by_file(second_run)["z.wav"] == 2)
    assert count_segments_by_file(first_run, second_run) == {
        "a.wav": 4,
        "b.wav": 3,
        "long.wav": 60,
        "z.wav": 2,
    }
    assert not first_run.get_messages("alert") + second_run.get_messages("alert")


def test_missing_or_overdue_directory_raises_alert(tmp_path):
    (tmp_path / "drop").mkdir()
    watch_source = {"type": "replay", "watch": True, "settle_s": 0.5}
    overdue_machine = make_demo_machine(
        name="late", source=watch_source | {"files": "drop", "overdue_after_s": 1}
    )
    missing_machine = make_demo_machine(name="gone", source=watch_source | {"files": "share"})
    with run_daemon(write_config(tmp_path, overdue_machine, missing_machine), speed=1) as host:
        summaries = {
            name: host.wait_for_message("alert", machine=name)["evidence"]["summary"]
            for name in ("late", "gone")
        }
    assert "no new recording has arrived" in summaries["late"]
    assert "No such directory" in summaries["gone"]


def test_old_recording_clears_no_alert_and_replaced_file_is_reanalyzed(config, tmp_path):
    directory, old_times_s = tmp_path / "drop", (1e9, 1e9)
    healthy, faulty = simulate_samples(seconds=6), simulate_samples(["ball"], 6)
    os.utime(save_wav(directory / "a.wav", healthy), old_times_s)
    with run_daemon(config, speed=1) as host:
        host.wait_for_message("verdict", count=6)
        os.utime(save_wav(directory / "a.wav", faulty), old_times_s)
        host.wait_for_message("alert", fault="ball")
        host.wait_for_message("verdict", count=12)
        (directory / "a.wav").rename(directory / "b.wav")
        os.utime(save_wav(directory / "c.wav", healthy), (9e8, 9e8))
        wait_until(lambda: count_segments_by_file(host)["c.wav"] == 6)
    assert count_segments_by_file(host) == {"a.wav": 12, "c.wav": 6}
    assert len(host.get_messages("alert")) == 1
