"""Paths of the static files that the dashboard and the offline reports share."""

from importlib.resources import files
from pathlib import Path

STATIC_DIRECTORY = Path(__file__).with_name("static")


def get_plotly_path() -> Path:
    return Path(str(files("plotly") / "package_data" / "plotly.min.js"))
