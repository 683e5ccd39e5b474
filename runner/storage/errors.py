"""Messages for failures of the file system and of SQLite."""

import errno
import sqlite3

NO_LOCKS_MESSAGE = "The file system does not support file locks: choose an out on one that does."
_NO_SPACE_MESSAGE = "Free some space, or choose another out."
_READ_ONLY_MESSAGE = "The location is read-only for this user: make it writable, or work on a copy."
_FIX_BY_CODE = {
    "ENOSPC": _NO_SPACE_MESSAGE,
    "EDQUOT": _NO_SPACE_MESSAGE,
    "SQLITE_FULL": _NO_SPACE_MESSAGE,
    "EACCES": "Check this user's permissions on that path, or work on a copy.",
    "EPERM": _READ_ONLY_MESSAGE,
    "EROFS": _READ_ONLY_MESSAGE,
    "SQLITE_READONLY": _READ_ONLY_MESSAGE,
    "SQLITE_READONLY_DIRECTORY": _READ_ONLY_MESSAGE,
    "SQLITE_CANTOPEN": "Check this user's permissions on the store directory and its files.",
    "SQLITE_IOERR_LOCK": NO_LOCKS_MESSAGE,
    "SQLITE_IOERR_RDLOCK": NO_LOCKS_MESSAGE,
    "SQLITE_BUSY": "Close other programs that use the store. Its file system must support locks.",
}


def format_storage_error(error: OSError | sqlite3.DatabaseError) -> str:
    """Return the message of `error`, with a fix if its code determines one."""
    if isinstance(error, OSError):
        code = errno.errorcode.get(error.errno or 0, "")
    else:
        code = getattr(error, "sqlite_errorname", "")
    return f"cannot read or write a file: {error}. {_FIX_BY_CODE.get(code, '')}".rstrip()
