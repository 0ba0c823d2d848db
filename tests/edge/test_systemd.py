"""Tests of the systemd units and the daemon's sd_notify messages."""

import getpass
import re
import shlex
import shutil
import signal
import socket
import subprocess
import time
from contextlib import suppress

import pytest

from tests.support import (
    DEMO_BUNDLE,
    REPOSITORY_ROOT,
    make_demo_machine,
    run_cli,
    wait_until,
    write_config,
)
from tests.support.daemons import run_daemon, start_cli_process
from tests.support.ni_server import NiServer, make_nidaq_source

requires_systemd = pytest.mark.skipif(
    not shutil.which("systemd-analyze"), reason="systemd is not installed"
)


@pytest.fixture
def read_notifications(monkeypatch, tmp_path):
    """Bind a mock `NOTIFY_SOCKET` and yield a function that reads it.

    The function waits for the text `until` and returns all messages since its previous call.
    """
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        name = f"gearwatch-test-{time.monotonic_ns()}"
        manager.bind(f"\0{name}")
        manager.setblocking(False)
        monkeypatch.setenv("NOTIFY_SOCKET", f"@{name}")
        monkeypatch.setenv("WATCHDOG_USEC", "2000000")

        def read_until(until=""):
            text = ""

            def has_expected_text():
                nonlocal text
                with suppress(BlockingIOError):
                    while True:
                        text += manager.recv(4096).decode() + "\n"
                return until in text

            wait_until(has_expected_text)
            return text

        yield read_until


def test_daemon_notifies_ready_watchdog_reload_rejection_and_stopping(read_notifications, tmp_path):
    config = write_config(tmp_path, make_demo_machine())
    with start_cli_process("run", config) as daemon:
        assert "EXTEND_TIMEOUT_USEC=" in read_notifications(
            until="READY=1\nSTATUS=Watching 1 machines"
        )
        read_notifications(until="WATCHDOG=1")
        write_config(tmp_path, make_demo_machine(), make_demo_machine(name="second"))
        daemon.send_signal(signal.SIGHUP)
        assert re.search(
            r"RELOADING=1\nMONOTONIC_USEC=\d+\n",
            read_notifications(until="READY=1\nSTATUS=Watching 2"),
        )
        for invalid_settings, cause in (
            ({"modle": 1}, "unknown key"),
            ({"model": "absent"}, "No such file"),
        ):
            write_config(tmp_path, make_demo_machine() | invalid_settings)
            daemon.send_signal(signal.SIGHUP)
            assert cause in read_notifications(until="READY=1\nSTATUS=Reload refused")
            read_notifications(until="WATCHDOG=1")
        daemon.terminate()
        read_notifications(until="STOPPING=1")
        assert daemon.wait(10) == 0


def test_engine_build_on_retry_blocks_neither_other_machines_nor_watchdog(
    read_notifications, tmp_path
):
    late_machine = make_demo_machine(name="late", model="late.bundle", backend="auto")
    with run_daemon(
        write_config(tmp_path, make_demo_machine(), late_machine, workers=1), speed=4
    ) as host:
        host.wait_for_message("alert", machine="late", fault="analysis")
        host.inject_fault("building")
        shutil.copy(DEMO_BUNDLE, tmp_path / "late.bundle")
        host.wait_for_message("verdict", len(host.messages), machine="m", state="healthy", count=20)
        read_notifications()
        read_notifications(until="WATCHDOG=1")
        assert {result["state"] for result in host.get_messages("verdict", machine="late")} == {
            "unknown"
        }
        host.inject_fault("building", False)
        host.wait_for_message("verdict", machine="late", state="healthy")


def test_unplugged_daq_does_not_block_watchdog(read_notifications, tmp_path):
    with NiServer() as server:
        server.unplugged = True
        with run_daemon(
            write_config(tmp_path, make_demo_machine(source=make_nidaq_source(server))), speed=1
        ) as host:
            host.wait_for_message("verdict", state="unknown", count=3)
            read_notifications()
            assert "WATCHDOG=1" in read_notifications(until="WATCHDOG=1")


def run_systemd_analyze(*arguments):
    """Run `systemd-analyze`, assert that it succeeds without warnings and return its stdout."""
    completed = subprocess.run(
        ["systemd-analyze", *map(str, arguments)], capture_output=True, text=True
    )
    assert (completed.returncode, completed.stderr) == (0, "")
    return completed.stdout


@requires_systemd
@pytest.mark.parametrize("name", ["gearwatch.service", "gearwatch-dashboard.service"])
def test_shipped_and_generated_units_pass_verification_and_security_analysis(name, tmp_path):
    (tmp_path / "100% $HOME").mkdir()
    config = write_config(tmp_path / "100% $HOME", make_demo_machine())
    dashboard_flags = ["--dashboard"] if "dashboard" in name else []
    (tmp_path / name).write_text(run_cli("service", config, *dashboard_flags).stdout)
    assert dashboard_flags or '100%% $$HOME/config.yaml"' in (tmp_path / name).read_text()
    for unit in (REPOSITORY_ROOT / "edge" / "data" / name, tmp_path / name):
        assert run_systemd_analyze("verify", unit) == ""
        exposure = re.search(
            r"exposure level for \S+: (\d+\.\d)",
            run_systemd_analyze("security", "--offline=true", unit),
        )
        assert float(exposure[1]) <= 3.0


def test_daemon_unit_has_no_setting_that_hides_gpu_or_needs_newer_systemd():
    settings = dict(
        re.findall(r"(?m)^(\w+)=(.*)$", (REPOSITORY_ROOT / "systemd/gearwatch.service").read_text())
    )
    assert not {
        "PrivateDevices",
        "DeviceAllow",
        "ProtectClock",
        "MemoryDenyWriteExecute",
        "ProcSubset",
    } & set(settings)
    assert (settings["Type"], settings["RestartPreventExitStatus"], settings["User"]) == (
        "notify",
        "2",
        "gearwatch",
    )


def test_generated_unit_creates_state_directory_and_loads_gpu_module(tmp_path):
    state_directory, user = tmp_path / "not yet" / "state", getpass.getuser()
    config = write_config(tmp_path, make_demo_machine(), state_dir=str(state_directory))
    unit = run_cli("service", config, "--user", user).stdout
    assert f'ReadWritePaths="-{state_directory}"' in unit
    assert "ExecStartPre=-+/usr/bin/env modprobe --quiet nvidia-uvm" in unit
    (command,) = re.findall(r"(?m)^ExecStartPre=\+(.*)", unit)
    for mode in (0o750, 0o700):  # an existing directory keeps its mode
        subprocess.run(shlex.split(command.replace("$$", "$")), check=True)
        assert state_directory.stat().st_mode & 0o777 == mode
        state_directory.chmod(0o700)
