"""Writes several files whole or not at all, in the places of any that were there."""

import contextlib
import os
import stat
from collections.abc import Mapping, Sequence
from pathlib import Path


def replace_files(files: Mapping[Path, Sequence[bytes]]) -> None:
    """No file is renamed into place until all of them are on disk."""
    places = [Path(os.path.realpath(path)) for path in files]
    if folder := next((place for place in places if place.is_dir()), None):
        raise IsADirectoryError(f"cannot save {folder}: it is a folder")
    partials = [place.with_name(f".varjit-{os.urandom(8).hex()}.partial") for place in places]
    try:
        for partial, place, pieces in zip(partials, places, files.values()):
            _write(partial, pieces, place.stat() if place.exists() else None)
        for partial, place in zip(partials, places):
            partial.replace(place)
    finally:
        for partial in partials:
            partial.unlink(missing_ok=True)


def _write(path: Path, pieces: Sequence[bytes], earlier: os.stat_result | None) -> None:
    """A new file that nobody may read, even for a moment, who could not read the earlier one."""
    first_mode = 0o600 if earlier else 0o666
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, first_mode)) as file:
        if earlier:
            _keep_access(file.fileno(), earlier)
        file.writelines(pieces)
        file.flush()
        os.fsync(file.fileno())


def _keep_access(descriptor: int, earlier: os.stat_result) -> None:
    for owner, group in ((-1, earlier.st_gid), (earlier.st_uid, -1)):
        with contextlib.suppress(OSError):  # Only a member may give a file to a group, and root to a user.
            os.fchown(descriptor, owner, group)
    mode, now = earlier.st_mode & 0o777, os.fstat(descriptor)
    if now.st_gid != earlier.st_gid:  # The new group gets what it had as anybody else.
        mode = mode & ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    if mode != stat.S_IMODE(now.st_mode):
        os.fchmod(descriptor, mode)
