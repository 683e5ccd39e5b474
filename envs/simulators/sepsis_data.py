"""Loading the ICU-Sepsis model from its package."""

import importlib.util
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bellmark.envs.arrays import Floats
from bellmark.envs.support.errors import InputError

PATIENT_STATE_COUNT = 713
SURVIVAL_STATE = 714


class SepsisData(NamedTuple):
    """The package's arrays. States 713, 714 and 715 are death, survival and absorbing."""

    transitions: Floats  # [716, 25, 716]
    initial: Floats  # [716]
    expert: Floats  # [716, 25]
    sofa: Floats  # [716]


def load_sepsis_data() -> SepsisData:
    """Return the arrays of the `icu-sepsis` package, or raise `InputError` if it is missing."""
    # Importing the package would import the unmaintained `gym`, which prints warnings.
    package = importlib.util.find_spec("icu_sepsis")
    if package is None:
        raise InputError(
            "env=icu_sepsis needs the package icu-sepsis: pip install 'bellmark[sepsis]'."
        )
    path = Path(str(package.origin)).parent / "envs" / "assets" / "dynamics.npz"
    with np.load(path) as arrays:
        return SepsisData(
            transitions=arrays["tx_mat"],
            initial=arrays["d_0"],
            expert=arrays["expert_policy"],
            sofa=arrays["sofa_scores"],
        )
