"""Tests of loading config files and training manifests."""

import pytest

from edge.config import load_config
from edge.system.errors import UserError
from edge.training.manifest import append_recording, read_manifest, select_rows
from tests.support import DATA_DIRECTORY, REPOSITORY_ROOT, requires_data

CONFIG = """\
machines:
  - name: Förderband 3
    source:
      type: replay
      files: data/run 1.wav
      channels: {X: 1, y: 2}
    speed: {rpm: 1500}
"""
GEARBOX_TEMPLATE = "1500}\n    gearbox: {%s}"
MANIFEST = "file,faults,load\ndata/a.wav,healthy,Low\ndata/b.wav,broken tooth+ball,High\n"


def load_config_text(directory, content):
    """Write `content` (text or bytes) to a config file in `directory` and load it."""
    (directory / "c.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config(directory / "c.yaml")


@pytest.mark.parametrize(
    "path",
    [
        *(REPOSITORY_ROOT / "configs").iterdir(),
        REPOSITORY_ROOT / "edge/data/demo.yaml",
        REPOSITORY_ROOT / "edge/data/starter.yaml",
    ],
    ids=lambda path: path.name,
)
def test_every_example_config_loads(path):
    assert load_config(path).machines


@requires_data
def test_real_rig_configs_load():
    assert len([load_config(path) for path in DATA_DIRECTORY.glob("*/*.yaml")]) >= 4


def test_paths_are_relative_to_config_file_and_endpoints_default_to_loopback(tmp_path):
    config = load_config_text(tmp_path, CONFIG)
    assert config.machines[0].source.files == (tmp_path / "data" / "run 1.wav",)
    assert config.machines[0].channel_names == ["X", "y"]
    assert config.publish.endpoint == "tcp://127.0.0.1:5556"
    assert config.publish.control_endpoint == "tcp://127.0.0.1:5557"


@pytest.mark.parametrize(
    "content",
    [
        CONFIG.encode("utf-8-sig"),
        CONFIG.encode("utf-16"),
        CONFIG.encode("cp1252"),
        CONFIG.replace("\n", "  \r\n"),
        CONFIG.replace("data/", "data\\"),
        CONFIG.replace("type: replay", "Type:  Replay").replace("rpm", "RPM"),
    ],
    ids=["utf-8 bom", "utf-16", "ansi", "crlf", "backslash", "case"],
)
def test_config_loading_tolerates_notepad_encodings_and_formatting(content, tmp_path):
    assert load_config_text(tmp_path, content) == load_config_text(tmp_path, CONFIG)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("speed", "sped", r"line 7: machines\[0\].sped: unknown key. Did you mean `speed`"),
        ("1500}", "'1,500'}", "decimal point"),
        (
            "type: replay",
            "type: wav",
            "`type` must be replay, nidaq, soundcard, stream or simulator",
        ),
        ("rpm: 1500", "tach: t", "`speed.tach` names 't'; the channels are X, y"),
        ("    speed", "\tspeed", "line 7.*Indent with spaces"),
        ("    speed", "    speed: {rpm: 1}\n    speed", "`speed` is given twice"),
        (
            "speed: {rpm: 1500}",
            "witnesses: [model]",
            "`witnesses` names 'model', which needs `model`",
        ),
        ("speed: {rpm: 1500}", "window: {length: 100000}", "less than or equal to 65536"),
        ("rpm: 1500", "tach: X, pulses_per_rev: 1000000000", "less than or equal to 100000"),
        (
            "1500}",
            GEARBOX_TEMPLATE % "stages: [{driver: input, driven: b, teeth: [9, 1000000000]}]",
            "to 2000",
        ),
        (
            "1500}",
            GEARBOX_TEMPLATE % "bearings: [{name: b, shaft: input, elements: 1000000000}]",
            "to 500",
        ),
        ("machines:", "publish: {endpoint: 'tcp://*:5556'}\nmachines:", "open to the network"),
        ("machines:", "mqtt: {host: h, username: u, password_file: p}\nmachines:", "in the clear"),
        ("machines:", "machines:" + CONFIG[9:] * 128, "at most 128"),
        ("machines:", "machines:" + CONFIG[9:], "two machines are named"),
        ("machines:", "#" * 1_000_000 + "\nmachines:", "over the limit"),
        (CONFIG, "", "is not a config"),
    ],
    ids=lambda text: text[:20],
)
def test_invalid_config_error_names_cause(old, new, message, tmp_path):
    with pytest.raises(UserError, match=message):
        load_config_text(tmp_path, CONFIG.replace(old, new))


def load_manifest_text(directory, content):
    """Write `content` to a manifest in `directory`, create its recordings and load it."""
    (directory / "data").mkdir(exist_ok=True)
    for name in ("a.wav", "b.wav"):
        (directory / "data" / name).touch()
    (directory / "m.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_manifest(directory / "m.csv")


@pytest.mark.parametrize(
    "content",
    [
        MANIFEST.encode("utf-8-sig"),
        MANIFEST.replace(",", "\t").encode("utf-16"),
        "sep=;\r\n" + MANIFEST.replace(",", ";").replace("\n", ";;\r\n") + ";;;;\r\n",
        "Test stand 2\n\n" + MANIFEST.replace(",", " , ").replace("/", "\\"),
        MANIFEST.upper().replace("HEALTHY", "Normal"),
        MANIFEST.replace("broken tooth+ball", '"Ball + Broken  Tooth"'),
    ],
    ids=["utf-8 bom", "unicode text", "semicolons", "typed", "capitals", "spacing"],
)
def test_manifest_loading_tolerates_excel_encodings_and_formatting(content, tmp_path):
    assert [
        (row.path, row.faults, row.columns["load"]) for row in load_manifest_text(tmp_path, content)
    ] == [
        (tmp_path / "data/a.wav", set(), "low"),
        (tmp_path / "data/b.wav", {"broken_tooth", "ball"}, "high"),
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("faults", "label", "no header row with the columns `file` and `faults`"),
        ("b.wav", "c.wav", "line 3: there is no file"),
        ("healthy", "", "line 2: the label '' is incomplete"),
        ("healthy", "healthy\u200b", "invisible characters"),
        ("healthy", "healthy+ball", "both healthy and faulty"),
        ("+ball", ",ball", "line 3 has more cells than the header"),
        ("b.wav", "a.wav", "differently from"),
    ],
)
def test_invalid_manifest_error_names_cause(old, new, message, tmp_path):
    with pytest.raises(UserError, match=message):
        select_rows(load_manifest_text(tmp_path, MANIFEST.replace(old, new)), ())


def test_append_preserves_manifest_dialect_and_escapes_formulas(tmp_path):
    original_text = MANIFEST.replace(",", ";").replace("\n", "\r\n")
    load_manifest_text(tmp_path, original_text)
    append_recording(tmp_path / "m.csv", tmp_path / "c.wav", {"faults": "=cmd"})
    assert (tmp_path / "m.csv").read_bytes().decode() == original_text + "c.wav;'=cmd;\r\n"
    assert read_manifest(tmp_path / "m.csv")[-1].faults == {"=cmd"}


def test_manifest_keeps_leading_tilde_and_rejects_overlong_file_name(tmp_path):
    (path := tmp_path / "m.csv").write_text("file,faults\n~old.wav,healthy\n")
    assert read_manifest(path)[0].path == tmp_path / "~old.wav"
    path.write_text(f"file,faults\n{'a' * 300},healthy\n")
    with pytest.raises(UserError, match="line 2.*too long"):
        read_manifest(path)
