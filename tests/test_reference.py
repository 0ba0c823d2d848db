"""Regression test: CLI replays of real recordings must match the stored reference output.

After an intended change of results, `python -m tests.test_reference` regenerates the files in
tests/reference. Review their diff before committing it.
"""

import json
import tempfile
from pathlib import Path

import pytest

from tests.support import DATA_DIRECTORY, REPOSITORY_ROOT, parse_json_lines, requires_data, run_cli

REFERENCE_DIRECTORY = REPOSITORY_ROOT / "tests" / "reference"
# Name -> (config, glob of the baseline's recordings, glob of the replayed recordings).
REPLAYS = {
    "cwru": ("cwru/rig.yaml", None, "cwru/[IOB]*.mat"),
    "ims": ("ims2/rig.yaml", "ims2/snapshots/[01]*.flac", "ims2/snapshots/[5-9]*.flac"),
    "phm": (
        "phm2009/helical.yaml",
        "phm2009/helical/helical1_*_1.flac",
        "phm2009/helical/helical?_40hz_*_2.flac",
    ),
}
COMPARED_FIELDS = ("event", "fault", "severity", "state", "faults", "run_state", "rpm")


def replay_data_set(name, directory):
    """Replay the data set `name` and return the compared fields of each message."""
    config, baseline_files, files = REPLAYS[name]
    path = directory / "rig.yaml"
    path.write_text(
        (DATA_DIRECTORY / config).read_text()
        + "    baseline: healthy.baseline\n" * bool(baseline_files)
    )
    if baseline_files:
        run_cli(
            "baseline",
            path,
            DATA_DIRECTORY / baseline_files,
            "--out",
            directory / "healthy.baseline",
        )
    return [
        {"file": Path(message["file"]).name}
        | {key: message[key] for key in COMPARED_FIELDS if key in message}
        | {"unjudged": list(message.get("unjudged", ()))}
        | {f"rms_g.{c}": levels["rms_g"] for c, levels in message.get("levels", {}).items()}
        for message in parse_json_lines(
            run_cli("replay", path, DATA_DIRECTORY / files, "--json").stdout
        )
    ]


@requires_data
@pytest.mark.parametrize("name", REPLAYS)
def test_replay_matches_reference_output(name, tmp_path):
    expected = parse_json_lines((REFERENCE_DIRECTORY / f"{name}.jsonl").read_text())
    for actual, reference in zip(replay_data_set(name, tmp_path), expected, strict=True):
        assert actual == {
            key: pytest.approx(value, rel=1e-3) if isinstance(value, float) else value
            for key, value in reference.items()
        }


if __name__ == "__main__":
    for name in REPLAYS:
        with tempfile.TemporaryDirectory() as directory:
            lines = (json.dumps(row) + "\n" for row in replay_data_set(name, Path(directory)))
            (REFERENCE_DIRECTORY / f"{name}.jsonl").write_text("".join(lines))
