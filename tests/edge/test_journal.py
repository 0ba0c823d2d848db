"""Tests that alerts, captures and trends survive restarts, kills, full disks and corruption."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import soundfile

from edge.storage import trends
from edge.storage.database import get_used_bytes
from edge.storage.journal import Journal
from edge.storage.state_directory import StateDirectory
from edge.system.errors import UserError
from tests.support import (
    filter_messages,
    make_demo_machine,
    make_simulator_source,
    parse_json_lines,
    read_endpoint,
    run_cli,
    simulate_samples,
    wait_until,
    write_config,
)
from tests.support.crash_test import run_crash_test
from tests.support.daemons import MessageCollector, run_daemon

DAY_S = 86_400


def test_acknowledged_alert_survives_restart_and_outage_is_annotated(tmp_path):
    config = write_config(tmp_path, make_demo_machine(["ball"]))
    with run_daemon(config) as host:
        alert = host.wait_for_message("alert")
        host.client.request(
            "ack", id=alert["id"], by="night shift", note="'); DROP TABLE events; --"
        )
    assert (alert["durable"], alert["journal"]["position"]) == (True, 1)
    assert [key for key, value in alert["versions"].items() if value] == [
        "software",
        "config",
        "bundle",
    ]
    with run_daemon(config) as host:
        host.wait_for_message("verdict", count=6)
        (active,) = host.client.request("snapshot")["active"]
        assert [event["event"] for event in host.client.history()] == ["raised", "acknowledged"]
        (annotation,) = host.client.request("trends", machine="m")["marks"]
    assert (active["id"], active["acknowledged"]["by"]) == (alert["id"], "night shift")
    assert (annotation["kind"], annotation["note"]) == ("outage", "gearwatch stopped")


@pytest.mark.slow
def test_published_events_survive_kills(tmp_path):
    journal, published, delivered, *violation_counts = run_crash_test(tmp_path, rounds=5)
    assert violation_counts == [0, 0, 0]
    assert len(journal) > 50
    assert set(published) <= set(journal)
    assert delivered == journal


def test_lagging_subscriber_receives_each_event_once_in_order(tmp_path):
    config = write_config(tmp_path, make_demo_machine())
    with MessageCollector(read_endpoint(config), after=0) as subscriber:
        for _ in range(2):  # the daemon restarts while the subscriber is paused
            with run_daemon(config) as host:
                wait_until(lambda: subscriber.messages)
                subscriber.paused = True
                for _ in range(30):
                    host.client.request("test", by="t")
        with run_daemon(config) as host:
            host.wait_for_message("alert", event="cleared")
            events = list(host.client.history())
            subscriber.paused = False
            wait_until(lambda: len(filter_messages(subscriber.messages, "alert")) >= len(events))
    assert filter_messages(subscriber.messages, "alert") == events


def test_events_on_full_disk_are_published_as_non_durable_and_written_later(tmp_path):
    def limit_pages(count):
        limit = f"PRAGMA max_page_count = {count}"
        host.daemon._callbacks.post_callback(
            host.daemon._store.journal.run_transaction, lambda db: db.execute(limit).fetchone()
        )

    config = write_config(tmp_path, make_demo_machine(["ball"]))
    with MessageCollector(read_endpoint(config), after=0) as subscriber, run_daemon(config) as host:
        alert = host.wait_for_message("alert")
        wait_until(lambda: subscriber.messages)
        limit_pages(1)  # SQLite then raises the same error as on a full disk
        acks = [
            host.client.request("ack", id=alert["id"], by="me", note=letter * 2000)["events"][0]
            for letter in "abcde"
        ]
        assert (acks[-1]["durable"], acks[-1]["journal"]) == (False, None)
        assert (
            "disk is full" in host.wait_for_message("alert", fault="journal")["evidence"]["summary"]
        )
        host.wait_for_message("verdict", len(host.messages), state="faulty")
        limit_pages(10**6)
        last_event = host.wait_for_message("alert", fault="journal", event="cleared")
        stored_ids = [event["event_id"] for event in host.client.history()]
        wait_until(
            lambda: filter_messages(subscriber.messages, "alert", event_id=last_event["event_id"])
        )
    assert stored_ids == [event["event_id"] for event in host.get_messages("alert")]
    assert stored_ids == [
        event["event_id"] for event in filter_messages(subscriber.messages, "alert")
    ]


def test_corrupt_journal_is_quarantined_and_monitoring_continues(tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "state" / "journal.sqlite").write_bytes(b"not a database" * 999)
    with run_daemon(write_config(tmp_path, make_demo_machine(["ball"]))) as host:
        corruption_alert = host.wait_for_message("alert", fault="journal_damaged")
        assert host.wait_for_message("alert", fault="ball")["durable"]
        host.client.request("ack", id=corruption_alert["id"], by="me")
        host.wait_for_message("alert", id=corruption_alert["id"], event="cleared")
    (quarantined_path,) = (tmp_path / "state").glob("journal.sqlite.damaged-????????")
    assert quarantined_path.read_bytes() == b"not a database" * 999


def test_journal_with_newer_format_version_is_rejected(tmp_path):
    with closing(sqlite3.connect(tmp_path / "journal.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(UserError, match="format version 99"):
        Journal(StateDirectory(tmp_path))


def test_trends_keep_maximum_and_downsample_by_age_and_quota(tmp_path):
    now_s = 40 * DAY_S
    points = {("m", time_s): {"rms_g.x": 1.0} for time_s in range(0, now_s, 600)}
    points["m", 20 * DAY_S + 10] = {"rms_g.x": 9.0}
    with closing(Journal(StateDirectory(tmp_path))) as journal:
        empty_bytes = journal.run_transaction(get_used_bytes)
        journal.run_transaction(lambda db: trends.write_points(db, points))
        journal.run_transaction(lambda db: trends.prune_trends(db, now_s, 1e9))
        month_trends = journal.run_transaction(
            lambda db: trends.read_trends(db, "m", now_s, 30 * DAY_S)
        ).to_json()
        oldest_by_step = journal.run_transaction(
            lambda db: db.execute("SELECT step_s, min(time_s) FROM trends GROUP BY 1").fetchall()
        )
        assert journal.run_transaction(trends.get_trend_bytes) > 80_000
        journal.run_transaction(lambda db: trends.prune_trends(db, now_s, 80_000))
        assert journal.run_transaction(get_used_bytes) <= 80_000 + empty_bytes
        assert journal.run_transaction(
            lambda db: trends.read_trends(db, "m", now_s, 3600)
        ).times_s.size
    assert (month_trends["step_s"], len(month_trends["times_s"])) == (3600, 720)
    assert max(month_trends["series"]["rms_g.x"]) == 9
    assert oldest_by_step == [(10, now_s - DAY_S / 4), (120, 33 * DAY_S), (3600, 0)]


def test_capture_contains_waveform_around_alert_and_replays(tmp_path):
    timeline = [{"at_s": 5, "faults": ["ball"]}]
    config = write_config(
        tmp_path, make_demo_machine(name="../a/b", source=make_simulator_source(timeline=timeline))
    )
    with run_daemon(config, speed=4) as host:
        (name,) = host.wait_for_message("alert", fault="ball")["captures"]
        wait_until(lambda: name in host.client.request("captures")["names"])
        (tmp_path / "c.wav").write_bytes(host.client.capture(name))
        names = host.client.request("captures", machine="../a/b")["names"]
    assert sum(name.endswith("_routine.wav") for name in names) >= 1
    assert sorted(path.name for path in (tmp_path / "state" / "captures").glob("*.wav")) == names
    expected = simulate_samples(seconds=10, timeline=timeline)[:, 5 * 20_480 :]
    assert np.array_equal(soundfile.read(tmp_path / "c.wav", dtype="float32")[0].T, expected)
    replayed = parse_json_lines(run_cli("replay", config, tmp_path / "c.wav", "--json").stdout)
    assert [alert["fault"] for alert in filter_messages(replayed, "alert")] == ["ball"]


def test_quota_evicts_old_captures_except_those_of_active_alerts(tmp_path):
    intermittent_timeline = [
        {"at_s": at_s, "faults": {"worn_tooth": at_s // 4 % 2}} for at_s in range(4, 400, 4)
    ]
    delays = {"on_delay_s": 1, "off_delay_s": 1}
    machines = (
        make_demo_machine(["ball"]),
        make_demo_machine(
            name="n", source=make_simulator_source(timeline=intermittent_timeline), alerts=delays
        ),
    )
    with run_daemon(write_config(tmp_path, *machines, storage={"quota_mb": 6})) as host:
        first_alert = host.wait_for_message("alert", machine="n")
        host.wait_for_message("alert", machine="n", event="cleared", count=4)
    capture_sizes = {
        path.name: path.stat().st_size for path in (tmp_path / "state" / "captures").iterdir()
    }
    assert host.get_messages("alert", machine="m", fault="ball")[0]["captures"][0] in capture_sizes
    assert first_alert["captures"][0] not in capture_sizes
    assert sum(capture_sizes.values()) < 6e6


def test_capture_write_failure_raises_alert(tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "state" / "captures").touch()
    with run_daemon(write_config(tmp_path, make_demo_machine(["ball"]))) as host:
        assert (
            "was not saved"
            in host.wait_for_message("alert", fault="captures")["evidence"]["summary"]
        )
        assert host.wait_for_message("alert", fault="ball")["durable"]


def test_delayed_journal_open_leaves_one_alert_and_no_duplicate_events(tmp_path):
    config = write_config(tmp_path, make_demo_machine(["ball"]))
    # Position 500 refers to an earlier journal.
    with MessageCollector(read_endpoint(config), after=500) as subscriber:
        with run_daemon(config) as host:
            first_alert = host.wait_for_message("alert")
            wait_until(lambda: filter_messages(subscriber.messages, "alert"))
        with closing(sqlite3.connect(tmp_path / "state" / "journal.sqlite")) as lock_holder:
            lock_holder.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
            with run_daemon(config, speed=2) as host:
                second_alert = host.wait_for_message("alert", fault="ball")
                lock_holder.close()
                host.wait_for_message("alert", id=first_alert["id"], event="cleared")
                host.wait_for_message("alert", fault="journal", event="cleared")
                stored_ids = sorted(event["event_id"] for event in host.client.history())
                assert [alert["id"] for alert in host.client.request("snapshot")["active"]] == [
                    second_alert["id"]
                ]
                wait_until(
                    lambda: len(filter_messages(subscriber.messages, "alert")) >= len(stored_ids)
                )
    assert (
        sorted(event["event_id"] for event in filter_messages(subscriber.messages, "alert"))
        == stored_ids
    )


def test_capture_of_active_alert_stays_protected_after_restart(tmp_path):
    config = write_config(tmp_path, make_demo_machine(["ball"]))
    with run_daemon(config) as host:
        (name,) = host.wait_for_message("alert")["captures"]
    for routine_capture in (tmp_path / "state" / "captures").glob("*_routine.wav"):
        routine_capture.unlink()
    with run_daemon(
        write_config(tmp_path, make_demo_machine(["ball"]), storage={"quota_mb": 2})
    ) as host:
        wait_until(
            lambda: any(
                "routine" in capture_name
                for capture_name in host.client.request("captures")["names"]
            )
        )
        assert name in host.client.request("captures")["names"]


def test_subscriber_misses_no_events_after_journal_is_restored_from_backup(tmp_path):
    config, state = write_config(tmp_path, make_demo_machine()), tmp_path / "state"
    with run_daemon(config, speed=1):
        pass
    shutil.copytree(state, tmp_path / "backup")
    with MessageCollector(read_endpoint(config), after=0) as subscriber:
        for by in ("before", "after"):
            with run_daemon(config, speed=1) as host:
                host.client.request("test", by=by)
                wait_until(
                    lambda by=by: (
                        f"delivery by {by}" in str(filter_messages(subscriber.messages, "alert"))
                    )
                )
            shutil.rmtree(state)
            shutil.copytree(tmp_path / "backup", state)
    assert len(filter_messages(subscriber.messages, "alert", event="raised")) == 2
