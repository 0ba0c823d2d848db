"""Tests that the published JSON Schema matches the message types and real messages."""

import json

import jsonschema
import pytest

from edge.schema.messages import build_json_schema
from tests.support import (
    REPOSITORY_ROOT,
    make_demo_machine,
    make_simulator_source,
    parse_json_lines,
    run_cli,
    write_config,
)
from tests.support.daemons import run_daemon

SCHEMA = json.loads((REPOSITORY_ROOT / "docs" / "messages.schema.json").read_text())


def test_published_schema_matches_message_type_fields():
    """Compare the schema file with the types. Run `make schema` to regenerate the file."""

    def extract_fields(schema):
        return {
            name: (sorted(definition["properties"]), sorted(definition["required"]))
            for name, definition in schema["$defs"].items()
        }

    assert extract_fields(SCHEMA) == extract_fields(build_json_schema())


def test_live_and_replayed_messages_conform_to_schema(tmp_path):
    config = write_config(
        tmp_path, make_demo_machine(source=make_simulator_source(["ball"], seconds=4, loop=True))
    )
    with run_daemon(config) as host:
        alert = host.wait_for_message("alert")
        host.client.request("ack", id=alert["id"], by="me")
        host.client.request("shelve", id=alert["id"], by="me", for_s=2)
        host.wait_for_message("alert", event="unshelved")
    validator = jsonschema.Draft202012Validator(SCHEMA)
    for message in (*host.messages, *parse_json_lines(run_cli("replay", config, "--json").stdout)):
        validator.validate(message)
    for invalid_fields in (
        {"event": "forgotten"},
        {"kind": "verdict"},
        {"acknowledged": {"by": "me"}},
    ):
        with pytest.raises(jsonschema.ValidationError):
            validator.validate(alert | invalid_fields)
