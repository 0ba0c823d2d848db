"""Tests of notification delivery to a real SMTP server and a webhook."""

import pytest

from tests.support import (
    find_free_port,
    make_demo_machine,
    read_endpoint,
    run_cli,
    wait_until,
    write_config,
)
from tests.support.daemons import run_daemon
from tests.support.peers import Peer


@pytest.fixture
def webhook(tmp_path):
    with Peer("hook", tmp_path, find_free_port()) as peer:
        peer.url = f"json://127.0.0.1:{peer.port}"
        yield peer


def join_received_messages(peer):
    return "\n".join(received["message"] for received in peer.read_received())


def test_routes_filter_by_machine_and_severity_and_send_plain_text(webhook, tmp_path):
    smtp_server, name = Peer("smtp", tmp_path, find_free_port()), "<b>pump</b> & Bcc: x"
    secret = f"mailto://127.0.0.1:{smtp_server.port}?from=box@example.com&to=crew@example.com\r\n"
    (tmp_path / "crew").write_text(secret)
    routes = [{"url_file": "crew", "machines": [name]}, {"url": webhook.url, "severity": "danger"}]
    machines = make_demo_machine(["ball"], name), make_demo_machine(["inner_race"], "fan")
    config = write_config(tmp_path, *machines, notify=routes)
    with smtp_server, run_daemon(config) as host:
        host.wait_for_message("alert", count=2)
        (notification,) = wait_until(smtp_server.read_received)
        completed = run_cli(
            "alerts", "test", "--machine", "fan", "--endpoint", read_endpoint(config)
        )
    assert notification["title"] == f"Warning: {name}, the fault that the model knows as ball"
    assert notification["type"] == "text/plain"
    assert "probability" in notification["message"]
    assert "inner_race" not in join_received_messages(smtp_server)
    assert [received["title"] for received in webhook.read_received()] == [
        "Test: fan, a test of alert delivery"
    ]
    assert "through notify_crew" in completed.stdout
    assert "through notify_json" in completed.stdout


def test_alerts_missed_during_outage_are_batched_excluding_shelved(webhook, tmp_path, capfd):
    machines = [make_demo_machine(["ball"], f"m{index}") for index in range(5)]
    config = write_config(tmp_path, *machines, notify=[f"{webhook.url}/s3cret"])
    webhook.kill()
    with run_daemon(config) as host:
        host.wait_for_message("alert", count=5, fault="ball")
        shelved = host.wait_for_message("alert", machine="m2", fault="ball")
        host.client.request("shelve", id=shelved["id"], by="me", for_s=1e6)
        host.wait_for_message("alert", fault="notify_json")
    assert "s3cret" not in f"{host.messages}{capfd.readouterr()}"
    webhook.start()
    with run_daemon(config) as host:
        host.wait_for_message("alert", fault="notify_json", event="cleared")
        (notification,) = wait_until(webhook.read_received)
    assert notification["title"].startswith("4 alerts on box")
    assert [f"m{index}," in notification["message"] for index in range(5)] == [1, 1, 0, 1, 1]


@pytest.mark.parametrize(
    "route",
    [
        "nonsense://user:s3cret@host",
        {"url": "json://s3cret", "severity": "s3cret"},
        {"json://s3cret": 1},
    ],
)
def test_route_config_error_does_not_reveal_secret(route, tmp_path):
    completed = run_cli(
        "check", write_config(tmp_path, make_demo_machine(), notify=[route]), status=2
    )
    assert "notify" in completed.stderr
    assert "s3cret" not in completed.stdout + completed.stderr
