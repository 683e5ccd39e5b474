"""Loading an `.npz` file's arrays, after checking their names and headers."""

import io
import math
import tokenize
import zipfile
import zlib
from pathlib import Path

import numpy as np

from bellmark.envs.arrays import Array
from bellmark.envs.readers.array_names import LABEL_ARRAY_NAMES, select_model_arrays
from bellmark.envs.support.errors import InputError, truncate_text
from bellmark.envs.support.memory import check_memory_limit

_SAVE_FIX = "Write it with numpy.savez(path, P=P, R=R)."
#: NumPy reads a header of any declared length before it applies its limit.
_MAX_HEADER_BYTES = 10_000


def load_arrays(path: Path) -> dict[str, Array]:
    """Return the model's arrays by name. Other arrays of the file are not decompressed.

    Raises `InputError` if the archive is corrupt or too large, `P` or `R` is missing, an array has
    an unsupported dtype, or the name of an ignored array suggests a supported meaning.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
            members = select_model_arrays(members, _SAVE_FIX)
            total_bytes = 0
            for name, member in members.items():
                shape, item_bytes = _read_header(archive, name, member)
                total_bytes += math.prod(shape) * (8 + max(8, item_bytes))
                check_memory_limit(
                    min(total_bytes, 1e30),
                    f"Loading the array {name} of shape {shape}",
                    "list the transitions in a table",
                )
                if math.prod(shape) * item_bytes > member.file_size:
                    raise EOFError(f"{name} declares shape {shape} in {member.file_size} bytes")
            arrays = {}
            for name, member in members.items():
                with archive.open(member) as file:
                    arrays[name] = np.lib.format.read_array(file, allow_pickle=False)
            return arrays
    except InputError:
        raise
    # zipfile raises RuntimeError for encrypted members and unknown compression methods.
    except (
        OSError,
        EOFError,
        ValueError,
        RuntimeError,
        tokenize.TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        cause = truncate_text(str(error), 200)
        raise InputError(f"this is not a whole .npz archive ({cause}). {_SAVE_FIX}") from None


def _read_header(
    archive: zipfile.ZipFile, name: str, member: zipfile.ZipInfo
) -> tuple[tuple[int, ...], int]:
    """Return the declared shape and the item size in bytes."""
    with archive.open(member) as file:
        header = io.BytesIO(file.read(_MAX_HEADER_BYTES))
    if np.lib.format.read_magic(header) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(header)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(header)
    if min(shape, default=0) < 0:
        raise ValueError(f"{name} declares shape {shape}")
    if name in LABEL_ARRAY_NAMES:
        if dtype.kind not in "USiuf" or len(shape) != 1:
            raise InputError(
                f"{name} has shape {shape} and type {dtype}, but must be a list of strings. "
                f"Save numpy.asarray({name}, str)."
            )
    elif dtype.kind not in "biuf":
        raise InputError(
            f"{name} has type {dtype}; expected real numbers, and pickled objects are never "
            f"loaded. Save numpy.asarray({name}, float), after .toarray() if it is sparse."
        )
    return shape, dtype.itemsize
