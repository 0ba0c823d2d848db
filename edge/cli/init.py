"""The `init` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument


def write_starter_config(
    path: Annotated[Path, Argument(help="The file to write.")] = Path("gearwatch.yaml"),
) -> None:
    """Copy the starter config to `path`, which must not exist."""
    from edge.system.errors import UserError
    from edge.system.files import DATA_DIRECTORY

    if path.exists():
        raise UserError(f"{path} exists. Choose another path.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((DATA_DIRECTORY / "starter.yaml").read_bytes())
    print(f"Wrote {path}. Edit it, then run: gearwatch check {path}")
