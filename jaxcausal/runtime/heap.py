"""Giving freed memory back to the operating system."""

import ctypes
import platform


def release_freed_memory() -> None:
    """Return what the C library has freed but kept.

    Compiling a program takes a hundred megabytes or more for a moment. The GNU library keeps that
    for each thread that compiled, up to eight times over for each core, unless it is asked for it.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
