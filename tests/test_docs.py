"""Check the manual against the code. test_manual_commands.py runs the manual's commands."""

import re
import shutil
import subprocess
import sys
from typing import get_args

import pytest
import yaml
from pydantic import BaseModel

from drivers.registry import AnySource
from edge.alerts.catalog import load_catalog, render_catalog_markdown
from edge.alerts.manager import MACHINE_FAILURE_MODES
from edge.config import Config, MachineConfig
from edge.config.operating import AnySignal
from edge.daemon.requests import Request
from edge.schema.messages import AlertMessage, Heartbeat, Verdict
from models.diagnosis.rules.sensors import SensorFault
from models.kinematics import Gearbox
from models.known_sources import Motor, NamedFrequency
from tests.support import (
    REPOSITORY_ROOT,
    make_demo_machine,
    read_endpoint,
    run_cli,
    wait_until,
    write_config,
)
from tests.support.daemons import open_raw_subscriber, run_daemon, start_cli_process

PAGES = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]
DEFAULT_ENDPOINT = "tcp://127.0.0.1:5556"


def read_page(page):
    return (REPOSITORY_ROOT / "docs" / page).read_text()


def find_code_blocks(text, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_to_existing_files_and_anchors(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize(
    "code", find_code_blocks(read_page("messages.md"), "python"), ids=["plain", "client"]
)
def test_subscriber_examples_print_alerts(code, tmp_path):
    config = write_config(tmp_path, make_demo_machine())
    command = [sys.executable, "-c", code.replace(DEFAULT_ENDPOINT, read_endpoint(config))]
    with (
        run_daemon(config) as harness,
        (tmp_path / "out").open("w") as output_file,
        subprocess.Popen(command, stdout=output_file) as subscriber,
    ):
        try:
            wait_until(
                lambda: (
                    harness.client.request("test", by="me")
                    and "m raised test" in (tmp_path / "out").read_text()
                )
            )
        finally:
            subscriber.kill()


def test_source_and_output_extension_examples_run(tmp_path):
    for package in ("drivers", "edge", "models"):
        shutil.copytree(REPOSITORY_ROOT / package, tmp_path / package)
    source, output_settings, output = find_code_blocks(read_page("architecture.md"), "python")
    (tmp_path / "drivers/hum.py").write_text(source)
    (tmp_path / "edge/outputs/logbook.py").write_text(output)
    for name, old, new in (
        (
            "drivers/registry.py",
            "AnySource = ",
            "from drivers.hum import HumConfig\nAnySource = HumConfig | ",
        ),
        ("edge/config/outputs.py", "class MqttSettings(", f"{output_settings}class MqttSettings("),
        ("edge/config/site.py", "    MqttSettings,", "    LogbookSettings, MqttSettings,"),
        (
            "edge/outputs/registry.py",
            "class OutputType(",
            "from edge.config.outputs import LogbookSettings\n"
            "from edge.outputs.logbook import LogbookWriter\nclass OutputType(",
        ),
        (
            "edge/outputs/registry.py",
            "    MqttSettings: ",
            "    LogbookSettings: OutputType(LogbookWriter),\n    MqttSettings: ",
        ),
        (
            "edge/config/site.py",
            "    mqtt: ",
            "    logbook: LogbookSettings | None = None\n    mqtt: ",
        ),
    ):
        (tmp_path / name).write_text((tmp_path / name).read_text().replace(old, new))
    machine = {
        "name": "m",
        "source": {"type": "hum"},
        "levels": {"iso_class": "none", "limits": {"rms_g": {"warning": 0.5}}},
    }
    config = write_config(tmp_path, machine, logbook={"file": "later/logbook"})
    assert "hum, x at 1000 Hz" in run_cli("check", config, "--hardware", cwd=tmp_path).stdout
    with (
        open_raw_subscriber(read_endpoint(config), b"alert.") as received,
        start_cli_process("run", config, cwd=tmp_path),
    ):
        wait_until(lambda: len(received()) == 2)
        (tmp_path / "later").mkdir()
        logbook = tmp_path / "later" / "logbook"
        wait_until(lambda: logbook.exists() and logbook.read_text().count("\n") >= 2)
    assert logbook.read_text().startswith("m raised rms_g\nbox raised logbook\n")


def test_architecture_page_references_existing_paths():
    paths = re.findall(r"`(\w+/[\w/.]*)`", read_page("architecture.md"))
    assert len(paths) > 20
    assert [name for name in paths if not (REPOSITORY_ROOT / name).exists()] == []


def parse_table(page, heading):
    """Return the backquoted names in each cell of the table under `heading`."""
    section = read_page(page).partition(f"# {heading}\n")[2].partition("\n#")[0]
    rows = [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("| `")]
    return [[set(re.findall(r"`([\w.]+)`", cell)) for cell in row] for row in rows]


def get_documented_names(page, heading):
    """Return the names in the first column of the table under `heading`."""
    return {name for first_cell, *_ in parse_table(page, heading) for name in first_cell}


def find_models(annotation):
    """Return the pydantic models that occur in a type annotation."""
    if isinstance(annotation, type) and not get_args(annotation):
        return [annotation] if issubclass(annotation, BaseModel) else []
    return [model for inner in get_args(annotation) for model in find_models(inner)]


def list_config_keys(model):
    """Return the model's dotted config keys, without expanding those documented separately."""
    keys = set()
    for name, field in model.model_fields.items():
        has_section = name in ("machines", "source", "operating", "gearbox", "motor", "frequencies")
        inner = [] if has_section else find_models(field.annotation)
        keys |= {
            f"{name}.{key}" for model_type in inner for key in list_config_keys(model_type)
        } or {name}
    return keys - {"type"}


SECTIONS = {
    "The host": [Config],
    "A machine": [MachineConfig],
    "Operating signals": find_models(AnySignal),
    "The gearbox": [Gearbox],
    "The motor": [Motor],
    "Named frequencies": [NamedFrequency],
} | {f"`type: {get_args(s.model_fields['type'].annotation)[0]}`": [s] for s in get_args(AnySource)}


@pytest.mark.parametrize("heading", SECTIONS)
def test_config_tables_match_model_fields(heading):
    assert get_documented_names("config.md", heading) == set().union(
        *map(list_config_keys, SECTIONS[heading])
    )


@pytest.mark.parametrize("kind", [Verdict, AlertMessage, Heartbeat])
def test_message_tables_match_struct_fields(kind):
    headings = ("Every message", f"`{kind.__struct_config__.tag}`")
    names = set().union(*(get_documented_names("messages.md", heading) for heading in headings))
    assert names == {"kind", *kind.__struct_encode_fields__}


def test_request_table_matches_request_types():
    rows = {op.pop(): fields for op, fields, _ in parse_table("messages.md", "Requests")[1:]}
    assert rows == {
        request_type.__struct_config__.tag: set(request_type.__struct_encode_fields__)
        for request_type in Request.__subclasses__()
    }


def test_alert_reference_matches_alert_catalog():
    assert read_page("alerts.md").endswith("\n".join(render_catalog_markdown()).rstrip() + "\n")
    assert {sensor_fault.mode for sensor_fault in SensorFault} <= load_catalog()["sensor"].keys()
    assert set(MACHINE_FAILURE_MODES) <= load_catalog()["system"].keys()


def test_config_examples_are_valid():
    example, frequencies = find_code_blocks(read_page("config.md"), "yaml")
    machine = make_demo_machine(speed={"rpm": 1500}, **yaml.safe_load(frequencies))
    assert len(Config.model_validate({"machines": [machine]}).machines[0].frequencies) == 3
    assert (
        "idler_ring.tooth_damage" in Gearbox(**yaml.safe_load(example)["gearbox"]).compute_lines()
    )
    examples = find_code_blocks(read_page("plant.md"), "yaml")
    assert examples
    for fragment in map(yaml.safe_load, examples):
        machine = make_demo_machine(name="conveyor-3", operating=fragment.pop("operating", {}))
        Config.model_validate({"machines": [machine], "mqtt": {"host": "broker"}} | fragment)
