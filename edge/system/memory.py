"""Tuning of glibc's memory allocator."""

import ctypes

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8
KEPT_BYTES = 32 << 20


def keep_freed_memory() -> None:
    """Keep freed pages for the next segment's arrays, which saves a sixth of a replay."""
    for setting in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
        ctypes.CDLL(None).mallopt(setting, KEPT_BYTES)


def use_single_arena() -> None:
    """Limit the allocator to one arena, so that one thread reuses what another frees."""
    ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)


def release_freed_memory() -> None:
    """Return unused heap pages to the operating system."""
    ctypes.CDLL(None).malloc_trim(0)
