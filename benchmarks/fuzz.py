"""Fuzz gearwatch's own parsers. Any exception other than a user error is a failure.

python -m benchmarks.fuzz text|lvm|wav|names|config|manifest [-max_total_time=600]
"""

import sys
import tempfile
from collections import deque
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["drivers", "edge"]):
    from drivers.filename_timestamps import parse_filename_timestamp
    from drivers.readers import audio, delimited, lvm  # noqa: F401  (to be instrumented)
    from drivers.replay import ReplayConfig, ReplaySource
    from drivers.source import SourceBinding
    from edge.acquisition.segments import split_into_segments
    from edge.config import load_config
    from edge.system.errors import USER_ERRORS
    from edge.training.manifest import read_manifest, select_rows

ROWS = "".join(f"{n / 1000:.3f};{n % 7}.5;-1e-3\n" for n in range(12))
SEEDS = {
    "text": [
        f"Title\nTime [s];x (g);y\n{ROWS}",
        f"t;x;y\ns;g;m/s2\n{ROWS.replace('.', ',')}",
        ROWS.replace(";", "  "),
        "time,x\n" + "".join(f"2026-01-01 00:00:00.00{n},{n}\n" for n in range(9)),
        "Scan Rate: 1000\nSample,Date/Time,a (V),b\n"
        + "".join(f"{n},3/14/2024 11:59:59.00{n} PM,0.{n} g,1\n" for n in range(9)),
        "X,CH1,Start,Increment\nSequence,Volt,0,1e-3\n0,0.5\n1,0.25\n2,0.5\n3,0.1\n",
    ],
    "wav": [
        b"RIFF\x24\0\0\0WAVEfmt \x10\0\0\0\1\0\1\0\0\5\0\0\0\x0a\0\0\2\0\x10\0data\0\0\0\0".decode()
        + ROWS
    ],
    "names": ["012_2004.02.12.10.32.39.flac", "pump 05.01.2026_DE.wav"],
    "lvm": [
        "LabVIEW Measurement\t\nSeparator\tTab\nDecimal_Separator\t.\nX_Columns\tOne\n"
        "***End_of_Header***\t\n\t\nChannels\t2\t\t\nDelta_X\t0.001\t0.001\t\n"
        "***End_of_Header***\t\t\t\nX_Value\tx\ty\tComment\n" + ROWS.replace(";", "\t"),
    ],
    "config": [path.read_text() for path in (Path(__file__).parents[1] / "configs").iterdir()],
    "manifest": ['file;faults;run\r\ninput;healthy;1\r\n"a\\b.wav";ball + worn tooth;2\r\n'],
}


def read_recording(path: Path) -> None:
    config = ReplayConfig(type="replay", files=path, g_per_unit=1)
    deque(split_into_segments(ReplaySource(SourceBinding("m", config)).read_events()), 0)


PARSERS = {
    **dict.fromkeys(("text", "lvm", "wav"), read_recording),
    "names": lambda path: [
        parse_filename_timestamp(Path(path.read_text("latin-1")[:255]), time_format)
        for time_format in (None, "%d.%m.%Y")
    ],
    "config": load_config,
    "manifest": lambda path: select_rows(read_manifest(path), ()),
}


def main(name: str, *options: str) -> None:
    """Fuzz the parser `name`, passing `options` to libFuzzer."""
    corpus = Path(tempfile.mkdtemp())
    for index, seed in enumerate(SEEDS[name]):
        (corpus / str(index)).write_text(seed)
    path = Path(tempfile.mkdtemp()) / "input"

    def parse_input(content: bytes) -> None:
        path.write_bytes(content)
        with suppress(*USER_ERRORS):
            PARSERS[name](path)

    atheris.Setup(
        [sys.argv[0], str(corpus), "-timeout=10", "-rss_limit_mb=1024", *options], parse_input
    )
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
