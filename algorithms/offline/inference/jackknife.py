"""The confidence interval of the delete-a-group jackknife."""

import numpy as np
from scipy.special import stdtrit

from bellmark.envs.arrays import Floats


def compute_jackknife_half_width(replicates: Floats, delta: float) -> float:
    """Return the half-width of Student's interval at level 1 - `delta`, or NaN without groups.

    `replicates` is [1 + groups]: the estimate from the full log, then one without each group.
    """
    degrees_of_freedom = replicates.size - 2
    if degrees_of_freedom < 0:
        return np.nan
    standard_error = np.sqrt(degrees_of_freedom * replicates[1:].var())
    return float(stdtrit(degrees_of_freedom, 1 - delta / 2) * standard_error)
