"""Fixtures and Hypothesis settings for all tests."""

import os
import subprocess

import pytest
import structlog
from hypothesis import HealthCheck, settings

# Two pytest workers share two cores. Subprocesses inherit this thread limit.
os.environ.setdefault("OMP_NUM_THREADS", "1")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _isolate_environment(tmp_path, monkeypatch):
    """Isolate each test from the user's state directory and from systemd."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "xdg"))
    for name in ("STATE_DIRECTORY", "NOTIFY_SOCKET", "WATCHDOG_USEC"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def certificate(tmp_path):
    """Return the paths of a self-signed certificate for 127.0.0.1 and its private key."""
    files = tmp_path / "certificate.pem", tmp_path / "key.pem"
    options = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=test"
    options += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        ["openssl", *options.split(), "-out", files[0], "-keyout", files[1]],
        check=True,
        capture_output=True,
    )
    return files


@pytest.fixture(autouse=True, scope="session")
def _configure_logging():
    structlog.configure(processors=[structlog.processors.KeyValueRenderer()])
