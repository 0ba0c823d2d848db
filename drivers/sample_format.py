"""The binary layout of one raw sample, from a name such as `s16le` or a Linux IIO type string."""

import re
from dataclasses import dataclass

import numpy as np

FORMAT_NAMES = (
    "s8", "u8", "s16le", "s16be", "s24le", "s24be", "s32le", "s32be", "f32le", "f32be", "f64le"
)  # fmt: skip
# [be|le]:[f|s|u]bits/storagebits[Xrepeat][>>shift], in the kernel's ABI/testing/sysfs-bus-iio.
# libiio prints `S` and `U` for samples that need no masking.
IIO_TYPE_PATTERN = re.compile(r"(be|le):([fsuSU])(\d{1,2})/(\d{1,2})(?:X\d+)?(?:>>(\d{1,2}))?")
STORAGE_BITS = (8, 16, 24, 32, 64)


@dataclass(frozen=True)
class SampleFormat:
    """A value of `value_bits` bits, `shift_bits` above the low end of a word of `storage_bits`."""

    is_big_endian: bool
    kind: str  # "s": two's complement; "u": offset binary; "f": IEEE 754
    value_bits: int
    storage_bits: int
    shift_bits: int = 0

    @classmethod
    def from_text(cls, text: str) -> "SampleFormat":
        """Parse a format name or an IIO type string. Raise `ValueError` if it is invalid."""
        if text in FORMAT_NAMES:
            bits = int(text[1:3])
            return cls(text.endswith("be"), text[0], bits, bits)
        if not (match := IIO_TYPE_PATTERN.fullmatch(text.strip())):
            raise ValueError(
                f"{text!r} is neither one of {', '.join(FORMAT_NAMES)}, "
                "nor an IIO type such as be:s20/32>>4"
            )
        kind = match[2].lower()
        value_bits, storage_bits, shift_bits = (int(part or 0) for part in match.group(3, 4, 5))
        if storage_bits not in STORAGE_BITS:
            raise ValueError(f"{text!r} has {storage_bits} storage bits, expected {STORAGE_BITS}")
        if not 1 <= value_bits <= storage_bits - shift_bits:
            raise ValueError(
                f"{text!r}: {value_bits} bits shifted by {shift_bits} "
                f"are not a field of a {storage_bits}-bit word"
            )
        if kind == "f" and (value_bits, storage_bits) not in ((32, 32), (64, 64)):
            raise ValueError(f"{text!r} is a float, expected f32/32 or f64/64")
        return cls(match[1] == "be", kind, value_bits, storage_bits, shift_bits)

    def __str__(self) -> str:
        """Return the IIO type string."""
        order = "be" if self.is_big_endian else "le"
        return f"{order}:{self.kind}{self.value_bits}/{self.storage_bits}>>{self.shift_bits}"

    @property
    def size_bytes(self) -> int:
        return self.storage_bits // 8

    def unpack_words(self, data: bytes) -> np.ndarray:
        """Return the storage words of `data` as native unsigned integers of 32 or 64 bits."""
        if self.size_bytes == 3:
            octets = np.frombuffer(data, np.uint8).reshape(-1, 3).astype(np.uint32)
            low, middle, high = octets.T[::-1] if self.is_big_endian else octets.T
            return low | middle << 8 | high << 16
        words = np.frombuffer(data, f"{'>' if self.is_big_endian else '<'}u{self.size_bytes}")
        return words.astype(f"u{max(4, self.size_bytes)}")

    def extract_counts(self, words: np.ndarray) -> np.ndarray:
        """Return the signed integer in each word. Mid-scale of an unsigned format becomes 0."""
        word_bits = 8 * words.itemsize
        justified = words << (word_bits - self.value_bits - self.shift_bits)
        if self.kind == "u":
            justified ^= words.dtype.type(1 << (word_bits - 1))
        return justified.view(f"i{words.itemsize}") >> (word_bits - self.value_bits)

    def decode_words(self, words: np.ndarray) -> np.ndarray:
        """Return `words` as float32 samples. The full scale of an integer format is 1.0."""
        if self.kind == "f":
            with np.errstate(over="ignore", invalid="ignore"):  # the sensor checks report these
                return words.view(f"f{words.itemsize}").astype(np.float32)
        return self.extract_counts(words).astype(np.float32) * 2.0 ** (1 - self.value_bits)
