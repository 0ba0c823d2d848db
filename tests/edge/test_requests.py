"""Tests of the request socket and the operator commands that use it."""

import csv
import json

import pytest
import zmq
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.client import ClientError
from edge.daemon.requests import Request
from models.diagnosis.baseline.comparison import Baseline
from tests.support import (
    find_free_port,
    make_demo_machine,
    make_physics_machine,
    make_simulator_source,
    read_endpoint,
    run_cli,
    write_config,
)
from tests.support.daemons import run_daemon

FIELDS_BY_OP = {
    request_type.__struct_config__.tag: request_type.__struct_encode_fields__
    for request_type in Request.__subclasses__()
}
field_values = st.sampled_from(
    ["m", "x", 1, 1e-300, 2**53, "1.wav", "1/../../config.yaml"]
) | st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(), st.text(), st.lists(st.integers())
)
requests = st.binary() | st.one_of(
    st.fixed_dictionaries({"op": st.just(op)}, optional=dict.fromkeys(fields, field_values))
    for op, fields in FIELDS_BY_OP.items()
).map(lambda request: json.dumps(request).encode())


def test_fuzzed_requests_get_replies_without_internal_errors(tmp_path):
    with (
        run_daemon(write_config(tmp_path, make_demo_machine(["ball"]))) as host,
        zmq.Context() as context,
        context.socket(zmq.REQ) as socket,
    ):
        socket.rcvtimeo, socket.linger = 10_000, 0
        socket.connect(host.client.control)

        def send_request(request):
            socket.send(request)
            return json.loads(socket.recv_multipart()[0])

        @settings(max_examples=900)
        @given(requests)
        def check_reply(request):
            reply = send_request(request)
            assert reply["ok"] or "internal error" not in reply["error"]

        host.wait_for_message("verdict")
        check_reply()
        assert "16,384 bytes" in send_request(b" " * 20_000)["error"]
        assert not send_request(b"[" * 16_000)["ok"]
        assert not send_request(b'{"op": "capture", "name": "1/../../journal.sqlite"}')["ok"]
        host.wait_for_message("verdict", len(host.messages), state="faulty")


def test_spectra_reply_includes_fault_frequencies(tmp_path):
    with run_daemon(write_config(tmp_path, make_physics_machine(["outer_race"]))) as host:
        host.wait_for_message("verdict", count=2)
        plot_data = host.client.request("spectra", machine="m", channel="y")
        with pytest.raises(ClientError, match="has no machine 'n'"):
            host.client.request("spectra", machine="n")
    assert plot_data["channels"] == ["x", "y", "z"]
    assert plot_data["lines_hz"]["idler_bearing.outer_race"] == pytest.approx(35.7, rel=0.02)


def test_shelving_expires_and_escalation_resets_shelving_and_acknowledgement(tmp_path):
    timeline = [{"at_s": 14, "faults": {"outer_race": 2}}]
    limits = {"limits": {"peak_g": {"warning": 0.1, "danger": 1}}}
    machine = {"name": "m", "source": make_simulator_source(timeline=timeline), "levels": limits}
    with run_daemon(write_config(tmp_path, machine), speed=4) as host:
        alert = host.wait_for_message("alert")
        host.client.request("shelve", id=alert["id"], by="me", for_s=1)
        expired = host.wait_for_message("alert", id=alert["id"], event="unshelved")
        assert (expired["shelved"], expired["durable"]) == (None, True)
        host.client.request("ack", id=alert["id"], by="me")
        (shelved,) = host.client.request("shelve", id=alert["id"], by="me", for_s=9999)["events"]
        escalated = host.wait_for_message("alert", event="escalated")
    assert shelved["acknowledged"] and shelved["shelved"]
    assert (escalated["acknowledged"], escalated["shelved"], len(escalated["captures"])) == (
        None,
        None,
        2,
    )


def test_alerts_commands_list_acknowledge_shelve_and_test(tmp_path):
    config = write_config(tmp_path, make_demo_machine(["ball"]))
    endpoint_flags = ("--endpoint", read_endpoint(config))
    with run_daemon(config, speed=4) as host:
        alert_id = host.wait_for_message("alert")["id"]
        assert alert_id in run_cli("alerts", "list", *endpoint_flags).stdout
        run_cli("alerts", "ack", alert_id, "--by", "@me", "--note", "=1+1, ok", *endpoint_flags)
        run_cli("alerts", "shelve", alert_id, "--for", "2h", "--by", "me", *endpoint_flags)
        assert (
            "reached this subscriber"
            in run_cli("alerts", "test", "--by", "me", *endpoint_flags).stdout
        )
        assert (
            "no active alert"
            in run_cli("alerts", "ack", "0", "--by", "me", *endpoint_flags, status=2).stderr
        )
        assert host.wait_for_message("alert", fault="test", event="cleared")["test"]
        rows = list(
            csv.DictReader(
                run_cli(
                    "alerts", "list", "--since", "12h", "--csv", *endpoint_flags
                ).stdout.splitlines()
            )
        )
    assert [row["event"] for row in rows] == [
        "raised",
        "acknowledged",
        "shelved",
        "raised",
        "cleared",
    ]
    assert (rows[1]["by"], rows[1]["note"]) == ("'@me", "'=1+1, ok")


def test_unreachable_daemon_exits_with_status_1_and_hint():
    completed = run_cli(
        "alerts", "list", "--endpoint", f"tcp://127.0.0.1:{find_free_port()}", status=1
    )
    assert "Is gearwatch running there" in completed.stderr


def test_maintenance_clears_alerts_annotates_trends_and_refits_with_backup(tmp_path):
    run_cli(
        "baseline",
        write_config(tmp_path, make_physics_machine()),
        "--seconds",
        20,
        "--out",
        tmp_path / "b",
    )
    old_digest = Baseline.load(tmp_path / "b").digest
    config = write_config(tmp_path, make_physics_machine(["worn_tooth"]) | {"baseline": "b"})
    with run_daemon(config) as host:
        alert = host.wait_for_message("alert", witness="physics")
        run_cli(
            "maintenance",
            "--by",
            "me",
            "--note",
            "new gear",
            "--relearn",
            "15s",
            "--accept-faults",
            "--endpoint",
            read_endpoint(config),
        )
        assert (
            host.wait_for_message("alert", id=alert["id"], event="cleared")["reason"]
            == "repair by me: new gear"
        )
        host.wait_for_message("verdict", state="unknown", reason="the baseline is being fitted")
        host.wait_for_message("verdict", state="healthy", count=5)
        assert not host.client.request("snapshot")["active"]
        marks = host.client.request("trends", machine="m")["marks"]
        assert {mark["kind"] for mark in marks} == {"repair", "increased"}
    assert Baseline.load(tmp_path / "b").digest != old_digest
    assert [Baseline.load(path).digest for path in tmp_path.glob("b.*")] == [old_digest]
