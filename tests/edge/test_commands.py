"""Tests of the file-based commands and their error messages."""

import json
import socket
import subprocess
import sys

import numpy as np
import pytest

from models.diagnosis.baseline.comparison import Baseline
from tests.support import (
    DEMO_BUNDLE,
    filter_messages,
    make_demo_machine,
    make_physics_machine,
    make_simulator_source,
    parse_json_lines,
    read_endpoint,
    run_cli,
    save_wav,
    simulate_samples,
    write_config,
)
from tests.support.daemons import open_raw_subscriber, run_daemon


def build_replay_machine(files, **settings):
    return make_demo_machine(source={"type": "replay", "files": str(files)}, **settings)


@pytest.fixture
def recordings_directory(tmp_path):
    """Return a directory with enough recordings for replay to use several processes."""
    (tmp_path / "in").mkdir()
    for number, faults in ((2, []), (10, ["ball"]), (11, ["ball"])):
        save_wav(
            tmp_path / "in" / f"run{number}.wav", simulate_samples(faults, seconds=6, seed=number)
        )
    return tmp_path / "in"


def test_directory_replays_in_natural_order_with_alert_state_across_files(
    recordings_directory, tmp_path
):
    (recordings_directory / "run3.wav").write_bytes(
        (recordings_directory / "run2.wav").read_bytes()[:30]
    )
    completed = run_cli(
        "replay",
        write_config(tmp_path, build_replay_machine(recordings_directory)),
        "--json",
        status=2,
    )
    messages = parse_json_lines(completed.stdout)
    assert [
        (result["file"], result["faults"]) for result in filter_messages(messages, "verdict")[::6]
    ] == [
        (str(recordings_directory / "run2.wav"), []),
        (str(recordings_directory / "run10.wav"), ["ball"]),
        (str(recordings_directory / "run11.wav"), ["ball"]),
    ]
    assert [alert["time"] for alert in filter_messages(messages, "alert")] == [
        "1970-01-01T00:00:08.000Z"
    ]
    assert "run3.wav" in completed.stderr


def test_replay_beside_daemon_writes_escaped_report_and_no_journal_events(
    recordings_directory, tmp_path
):
    config = write_config(tmp_path, make_demo_machine(name="<b>m</b>"))
    with run_daemon(config) as host:
        output = run_cli(
            "replay", config, recordings_directory, "--report", tmp_path / "r.html"
        ).stdout
        assert not host.client.request("history")["events"]
    assert "RAISED ball" in output
    html = (tmp_path / "r.html").read_text()
    assert "<b>m</b>" not in html
    assert r'"machine":"\u003cb>m\u003c/b>"' in html


def test_published_replay_reaches_subscribers_and_writes_no_state(tmp_path):
    config = write_config(
        tmp_path, build_replay_machine(save_wav(tmp_path / "r.wav", simulate_samples(seconds=2)))
    )
    with open_raw_subscriber(read_endpoint(config), b"verdict.") as received:
        run_cli("replay", config, "--publish")
        assert [result["time"][17:] for result in received()] == ["00.000Z", "01.000Z"]
    assert not (tmp_path / "state").exists()


def test_inspect_prints_source_block_that_reads_the_file(tmp_path):
    table = np.column_stack([np.arange(20_480) / 20_480, simulate_samples(seconds=1).T])
    np.savetxt(
        tmp_path / "r.csv", table, "%.9g", ";", header="Time (s);x (g);y (g);z (g)", comments=""
    )
    summary = json.loads(run_cli("inspect", tmp_path / "r.csv", "--json").stdout)
    assert summary["sample_rate_hz"] == pytest.approx(20_480)
    assert summary["channels"][0]["rms"] == pytest.approx(np.sqrt(np.mean(table[:, 1] ** 2)))
    output = run_cli("inspect", tmp_path / "r.csv").stdout
    block = output[output.index("source:") :]
    (tmp_path / "c.yaml").write_text(
        f"machines:\n  - name: m\n    model: {DEMO_BUNDLE}\n    {block}"
    )
    assert json.loads(run_cli("replay", tmp_path / "c.yaml", "--json").stdout)["state"] == "healthy"


def test_baseline_is_fitted_extended_and_used_in_replay(tmp_path):
    def write_baseline_config(**source):
        return write_config(tmp_path, make_physics_machine(**source) | {"baseline": "b"})

    run_cli("baseline", write_baseline_config(), "--seconds", 30, "--out", tmp_path / "b")
    low_speed_file = save_wav(
        tmp_path / "slow.wav", simulate_samples(seconds=10, rpm=1000, tach="tach")
    )
    run_cli(
        "baseline", write_baseline_config(), low_speed_file, "--extend", "--out", tmp_path / "b"
    )
    assert len(Baseline.load(tmp_path / "b").document.states) == 2
    output = run_cli(
        "replay", write_baseline_config(faults=["outer_race"], seconds=6, seed=3)
    ).stdout
    assert "RAISED idler_bearing.outer_race" in output
    assert "dB above baseline" in output


def test_init_writes_valid_config_and_never_overwrites(tmp_path):
    run_cli("init", cwd=tmp_path)
    output = run_cli("check", "gearwatch.yaml", cwd=tmp_path).stdout
    assert "idler_bearing.outer_race" in output
    assert "900.00" in output  # 36 teeth at 25 Hz
    assert "exists" in run_cli("init", cwd=tmp_path, status=2).stderr


@pytest.mark.parametrize(
    ("command", "overrides", "message"),
    [
        ("run", {"modle": "x"}, "Did you mean `model`"),
        ("run", {"model": "absent.bundle"}, "absent.bundle: No such file"),
        ("run", {"model": "cut.bundle"}, "cut.bundle is damaged"),
        ("run", {"source": {"type": "replay", "files": "absent.wav"}}, "absent.wav"),
        ("run", {"source": {"type": "replay", "files": "two.wav"}}, "the model needs x, y, z"),
        ("run", {"backend": "tensorrt"}, "`backend: tensorrt` cannot run"),
        ("check", {"source": {"type": "replay", "files": "cut.bundle"}}, "cut.bundle"),
        (
            "replay",
            {"source": {"type": "replay", "files": "two.wav", "sample_rate_hz": 30_000}},
            "30000",
        ),
    ],
)
def test_user_error_prints_one_line_and_exits_with_status_2(
    command, overrides, message, tmp_path, monkeypatch
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (tmp_path / "cut.bundle").write_bytes(DEMO_BUNDLE.read_bytes()[:100_000])
    save_wav(tmp_path / "two.wav", simulate_samples(seconds=1)[:2])
    completed = run_cli(command, write_config(tmp_path, make_demo_machine() | overrides), status=2)
    (line,) = [line for line in completed.stderr.splitlines() if not line.startswith("time=")]
    assert message in line


def test_port_in_use_exits_with_status_2_or_status_1_under_systemd(tmp_path, monkeypatch):
    config = write_config(tmp_path, make_demo_machine())
    with socket.create_server(("127.0.0.1", int(read_endpoint(config).rpartition(":")[2]))):
        assert "publish.endpoint" in run_cli("run", config, status=2).stderr
        monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "notify"))
        assert "already in use" in run_cli("run", config, status=1).stderr


def test_train_reports_manifest_line_of_missing_file(tmp_path):
    (tmp_path / "m.csv").write_text("file,faults\nabsent.wav,ball\n")
    completed = run_cli(
        "train",
        write_config(tmp_path, make_demo_machine()),
        tmp_path / "m.csv",
        "--out",
        tmp_path / "b",
        status=2,
    )
    assert "line 2: there is no file" in completed.stderr


def list_imported_modules(code, *arguments):
    """Run `code` in a new interpreter and return the names in `sys.modules`."""
    script = f"import sys\n{code}\nprint(*sys.modules)"
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())


def test_daemon_does_not_import_torch_and_client_imports_only_pyzmq(tmp_path):
    config = write_config(tmp_path, make_demo_machine(source=make_simulator_source(seconds=1)))
    daemon_modules = list_imported_modules(
        "from edge.cli import app; app(standalone_mode=False)", "run", config
    )
    assert daemon_modules & {"torch", "onnxruntime", "scipy.fft", "paho", "zmq"} == {"zmq"}
    check_modules = list_imported_modules(
        "from edge.cli import app; app(standalone_mode=False)", "check", config
    )
    assert check_modules & {"torch", "onnxruntime"} == {"onnxruntime"}
    assert list_imported_modules("import edge.client") & {
        "zmq",
        "numpy",
        "pydantic",
        "msgspec",
    } == {"zmq"}


def test_report_does_not_overwrite_recording(tmp_path):
    file = save_wav(tmp_path / "r.wav", simulate_samples(seconds=1))
    completed = run_cli(
        "replay", write_config(tmp_path, build_replay_machine(file)), "--report", file, status=2
    )
    assert "is not a report" in completed.stderr
    assert file.read_bytes().startswith(b"RIFF")
