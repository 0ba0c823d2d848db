"""Optional libraries. Each is installed with an extra, and is imported only when configured."""

import logging
from importlib.util import find_spec

from edge.system.errors import UserError

LIBRARIES = {"modbus": "pymodbus", "opcua": "asyncua", "notify": "apprise"}  # by extra


def require_extra(extra: str) -> None:
    """Raise `UserError` unless the extra's library is installed, and disable its logging.

    Its log may contain secrets, and gearwatch reports its failures itself.
    """
    library = LIBRARIES[extra]
    if not find_spec(library):
        raise UserError(f"`{extra}` needs {library}. Install gearwatch with the `{extra}` extra.")
    logging.getLogger(library).setLevel(logging.CRITICAL + 1)
