"""Decoding of passwords, configs and CSV files in the supported text encodings."""

import codecs
import random
import string

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drivers.readers.delimited import HEAD_BYTES
from drivers.readers.dispatch import open_recording
from drivers.source import SourceError
from drivers.text import decode_text

UNICODE_ENCODINGS = [
    pytest.param(b"", "utf-8", id="utf-8"),
    pytest.param(codecs.BOM_UTF8, "utf-8", id="utf-8-bom"),
    pytest.param(codecs.BOM_UTF16_LE, "utf-16-le", id="utf-16-le"),
    pytest.param(codecs.BOM_UTF16_BE, "utf-16-be", id="utf-16-be"),
]
ENCODINGS = [*UNICODE_ENCODINGS, pytest.param(b"", "cp1252", id="cp1252")]


def generate_passwords(count):
    """Yield short passwords that each contain one non-ASCII character of Windows-1252."""
    rng = random.Random(0)
    for _ in range(count):
        characters = rng.choices(string.ascii_letters + string.digits + "!#$%", k=rng.randrange(16))
        characters.insert(rng.randint(0, len(characters)), rng.choice("äöüßéñçø€§°µ²£Ä"))
        yield "".join(characters)


@pytest.mark.parametrize(("bom", "encoding"), ENCODINGS)
@pytest.mark.parametrize(
    "template",
    ["{}", "{}\r\n", "# coding: cp1252\nmachines:\n  - name: {}\n", "t;{} [g]\n0,1;2,5\n"],
    ids=["password", "password-line", "config", "csv"],
)
def test_text_with_one_non_ascii_character_round_trips(bom, encoding, template):
    expected = [template.format(password) for password in generate_passwords(300)]
    assert [decode_text(bom + text.encode(encoding)) for text in expected] == expected


@given(st.text().filter(lambda text: not text.startswith("\ufeff")))
def test_valid_utf8_is_always_decoded_as_utf8(text):
    assert decode_text(text.encode()) == text


@pytest.mark.parametrize(("bom", "encoding"), ENCODINGS)
def test_empty_file_decodes_to_empty_string(bom, encoding):
    assert decode_text(bom + "".encode(encoding)) == ""


def test_bytes_invalid_in_every_encoding_are_rejected():
    with pytest.raises(SourceError, match="is not text"):
        decode_text(b"ab\x81\x8d\xff")


@pytest.mark.parametrize(("bom", "encoding"), UNICODE_ENCODINGS)
def test_csv_is_read_when_a_character_straddles_the_head(tmp_path, bom, encoding):
    # In UTF-8, Á contains a byte that Windows-1252 lacks. The emoji has 4 bytes in each encoding.
    row, last_row_start = "0.5,Á\n", "0.5,"
    content = bom + "Lüfter [m/s²],remark\n".encode(encoding)
    row_count = (HEAD_BYTES - 100) // len(row.encode(encoding))
    content += (row * row_count + last_row_start).encode(encoding)
    padding_length = (HEAD_BYTES - 2 - len(content)) // len("x".encode(encoding))
    content += ("x" * padding_length + "😀\n" + row).encode(encoding)
    assert content.index("😀".encode(encoding)) == HEAD_BYTES - 2
    path = tmp_path / "signal.csv"
    path.write_bytes(content)

    with open_recording(path) as reader:
        assert [(channel.name, channel.unit) for channel in reader.channels] == [("Lüfter", "m/s²")]
        samples = np.hstack(list(reader.read(reader.channels)))
    assert samples.tolist() == [[0.5] * (row_count + 2)]
