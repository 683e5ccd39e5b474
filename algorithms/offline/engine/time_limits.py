"""Detecting a time limit that a log marks as termination, as a `done` column does.

A pooled fit would treat such terminations as a termination probability at every step, which shrinks
the value. No episode exceeds the time limit, so the value is that over this horizon.
"""

import numpy as np

from bellmark.envs.logs import Logs

#: Terminations at one step are a time limit if their probability in a pooled fit is below this.
_SIGNIFICANCE_LEVEL = 1e-4


def detect_time_limit(logs: Logs) -> int | None:
    """Return the maximum episode length if it terminates an episode in any state, else None."""
    is_longest = logs.lengths == logs.max_episode_length
    if not logs.terminated[is_longest].all():
        return None
    last_rows = logs.episode_start[1:][is_longest] - 1
    if logs.state_count is None:
        probabilities = np.full(last_rows.size, logs.terminal.mean())
    else:
        # A state that encodes the step is logged only at that step, so its probability is 1.
        termination_counts = np.bincount(logs.state, logs.terminal)
        probabilities = (
            termination_counts[logs.state[last_rows]]
            / np.bincount(logs.state)[logs.state[last_rows]]
        )
    # Some episode must be the longest, so one termination is not evidence.
    log_likelihood = np.log(probabilities).sum() - np.log(probabilities.min())
    return logs.max_episode_length if log_likelihood < np.log(_SIGNIFICANCE_LEVEL) else None
