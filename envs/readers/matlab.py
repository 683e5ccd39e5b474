"""Loading the arrays of a model from a MATLAB `.mat` file, up to version 7.

SciPy's parser has a segmentation fault on some corrupt files, so it runs in a subprocess, which
executes this module and writes the pickled result to its standard output.
"""

import math
import pickle
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from bellmark.envs.readers.array_names import LABEL_ARRAY_NAMES, select_model_arrays
from bellmark.envs.support.errors import InputError, truncate_text
from bellmark.envs.support.memory import check_memory_limit

_SAVE_FIX = "In MATLAB, write it with save('model.mat', 'P', 'R', '-v7')."
#: MATLAB stores a vector as a matrix with one row or column.
_VECTOR_NAMES = ("initial", "terminal", "bernoulli")


def load_matlab_arrays(path: Path) -> dict[str, Any]:
    """Return the model's arrays by name. A cell array is a vector of matrices.

    Raises `InputError` if the file is corrupt, too large or of version 7.3, or lacks an array.
    """
    # -P keeps a module in the working directory from shadowing a library.
    command = [sys.executable, "-P", "-m", __name__, str(path)]
    process = subprocess.run(command, capture_output=True, check=False)
    if process.returncode:
        raise InputError(
            f"this is not a whole MAT-file (its parser exited with status {process.returncode}). "
            f"{_SAVE_FIX}"
        )
    result: dict[str, Any] | InputError = pickle.loads(process.stdout)
    if isinstance(result, InputError):
        raise result
    return result


def _parse_file(path: Path) -> dict[str, Any]:
    try:
        with warnings.catch_warnings(action="error"):  # SciPy only warns of an unreadable variable.
            headers = {header[0]: header for header in scipy.io.whosmat(path)}
            headers = select_model_arrays(headers, _SAVE_FIX)
            size = sum(math.prod(shape) for _, shape, kind in headers.values() if kind != "sparse")
            check_memory_limit(16.0 * size, "Loading the arrays", "save sparse matrices")
            variable_names = [header[0] for header in headers.values()]
            variables = scipy.io.loadmat(path, variable_names=variable_names, spmatrix=False)
            arrays = {
                name: _convert_variable(name, variables[header[0]])
                for name, header in headers.items()
            }
    except InputError:
        raise
    except NotImplementedError:
        raise InputError(f"this is a version 7.3 MAT-file, which is HDF5. {_SAVE_FIX}") from None
    except Exception as error:  # SciPy's parser raises many types for a corrupt file.
        cause = truncate_text(str(error), 200)
        raise InputError(f"this is not a whole MAT-file ({cause}). {_SAVE_FIX}") from None
    _check_no_indices(arrays)
    if "P" in arrays and arrays["P"].ndim == 2 and isinstance(arrays["P"], np.ndarray):
        arrays["P"] = arrays["P"][..., None]  # MATLAB drops the last axis of [S,S,1].
    return arrays


def _convert_variable(name: str, value: Any) -> Any:
    if name in LABEL_ARRAY_NAMES:
        return np.array([str(np.asarray(label).item()).rstrip() for label in value.ravel()])
    is_cell_array = value.dtype == object and name in ("P", "R", "cost")
    for array in value.ravel() if is_cell_array else [value]:
        if array.dtype.kind not in "biuf":
            raise InputError(f"{name} has type {array.dtype}; expected real numbers. {_SAVE_FIX}")
        if scipy.sparse.issparse(array):
            array.check_format(full_check=True)
    if is_cell_array:
        return value.ravel()
    if name in ("P", "R", "cost"):
        return value
    dense = value.toarray() if scipy.sparse.issparse(value) else value
    return dense.ravel() if name in _VECTOR_NAMES else dense


def _check_no_indices(arrays: dict[str, Any]) -> None:
    if names := sorted(arrays.keys() & {"s_indices", "a_indices"}):
        raise InputError(
            f"{names[0]} could count from 0 or from 1 in a MAT-file. Save P as a cell array with "
            "one sparse matrix for each action."
        )


if __name__ == "__main__":
    try:
        pickle.dump(_parse_file(Path(sys.argv[1])), sys.stdout.buffer)
    except InputError as input_error:
        pickle.dump(input_error, sys.stdout.buffer)
