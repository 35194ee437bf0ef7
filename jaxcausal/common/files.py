"""Writing a file so that it is either whole or as it was."""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

type PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A new file that takes the path's place, and its permissions, once it is all on the disk.

    Raises:
        OSError: If the path is a folder or a write-protected file, or writing fails. It names the path.
    """
    if os.fspath(path).endswith(("/", os.sep)) or Path(path).expanduser().is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the name of a file.")
    target = Path(path).expanduser().resolve()
    # The name is cut short, since the target's own may be as long as the system allows.
    partial = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.partial")
    try:
        _require_replaceable(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        file = partial.open("xb")
        try:
            with file:
                if target.exists():
                    shutil.copymode(target, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def _require_replaceable(target: Path) -> None:
    """Renaming asks only the folder's permission, so the file's own is checked here."""
    if not target.exists():
        return
    if not target.is_file():
        raise OSError(errno.EINVAL, "This is not an ordinary file. Give another path")
    # The system lets an administrator write to anything, whatever its mode says.
    if not (os.access(target, os.W_OK) and target.stat().st_mode & stat.S_IWUSR):
        raise PermissionError(
            errno.EACCES, "The file is write-protected. Give another path, or make it writable"
        )
