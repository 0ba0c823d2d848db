"""The `report` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from edge.cli.connection import create_client, parse_duration_option
from edge.cli.options import ClientKey, ControlEndpoint, Endpoint, MachineName, ServerKey
from edge.system.endpoints import DEFAULT_ENDPOINT


def write_planner_report(
    output_path: Annotated[Path, Argument(metavar="FILE.html", help="The file to write.")],
    since: Annotated[str, Option(metavar="90d", help="The period that the report covers.")] = "90d",
    machine_name: MachineName = None,
    endpoint: Endpoint = DEFAULT_ENDPOINT,
    control_endpoint: ControlEndpoint = None,
    server_key: ServerKey = None,
    client_key: ClientKey = None,
) -> None:
    """Query a running daemon and write its machines' condition as an HTML report."""
    from edge.reports.live import render_live_report
    from edge.system.files import require_replaceable
    from models.stored import write_atomically

    with create_client(endpoint, control_endpoint, server_key, client_key) as client:
        require_replaceable(output_path, "report")
        period_s = parse_duration_option(since)
        write_atomically(output_path, render_live_report(client, machine_name, period_s))
    print(f"Wrote {output_path}")
