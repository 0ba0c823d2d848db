"""The `maintenance` command."""

from typing import Annotated

from typer import Option

from edge.cli.connection import create_client, parse_duration_option, send_alert_action
from edge.cli.options import (
    AcceptFaults,
    ClientKey,
    ControlEndpoint,
    Endpoint,
    MachineName,
    Note,
    Operator,
    ServerKey,
)
from edge.system.endpoints import DEFAULT_ENDPOINT


def record_maintenance(
    machine_name: MachineName = None,
    is_sensor_swap: Annotated[
        bool, Option("--sensor", help="Record a sensor replacement instead of a repair.")
    ] = False,
    refit_duration: Annotated[
        str | None,
        Option(
            "--relearn", metavar="30m", help="Refit the baseline to this much steady operation."
        ),
    ] = None,
    accept_faults: AcceptFaults = False,
    operator: Operator = None,
    note: Note = "",
    endpoint: Endpoint = DEFAULT_ENDPOINT,
    control_endpoint: ControlEndpoint = None,
    server_key: ServerKey = None,
    client_key: ClientKey = None,
) -> None:
    """Send a `maintenance` request, and print the alerts that it closes."""
    with create_client(endpoint, control_endpoint, server_key, client_key) as client:
        send_alert_action(
            client,
            "maintenance",
            operator,
            machine=machine_name,
            kind="sensor" if is_sensor_swap else "repair",
            note=note,
            relearn_s=round(parse_duration_option(refit_duration)) if refit_duration else None,
            accept_faults=accept_faults,
        )
    refit_note = f" The baseline will be refitted to the next {refit_duration} of steady operation."
    print("Recorded." + (refit_note if refit_duration else ""))
