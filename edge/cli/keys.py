"""The `keys` command."""

import os
import re
from pathlib import Path
from typing import Annotated

import zmq.auth
from typer import Argument, Option


def write_keys(
    directory: Annotated[Path, Argument(help="The output directory.")] = Path("keys"),
    names: Annotated[
        list[str] | None, Option("--name", help="A key pair's name. Default: box and client.")
    ] = None,
) -> None:
    """Generate a CURVE key pair for each name, without overwriting an existing pair."""
    from edge.system.errors import UserError

    names = names or ["box", "client"]
    for name in names:
        if not re.fullmatch(r"[\w-]+", name):
            raise UserError(f"--name is {name!r}: expected only letters, digits, - and _.")
        if list(directory.glob(f"{name}.key*")):
            raise UserError(f"{directory} already has keys named {name}. Choose another --name.")
    directory.mkdir(parents=True, exist_ok=True)
    os.umask(0o077)  # a secret key must never be readable by others, even while it is written
    for name in names:
        public_path, secret_path = zmq.auth.create_certificates(directory, name)
        Path(public_path).chmod(0o644)
        print(f"Wrote the public key {public_path} and the secret key {secret_path}")
