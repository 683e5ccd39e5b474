"""The table of Q-MMR's weights, tables/weights.csv."""

from bellmark.algorithms.offline.protocol import Data, Estimate
from bellmark.envs.arrays import Floats

#: The row limits of `algo.save_weights=null`.
_MAX_FILE_ROWS = 1_000_000
_MAX_SIMULATED_ROWS = 100_000


def add_weights_table(
    data: Data, estimate: Estimate, row_weights: Floats, save_weights: bool | None
) -> Estimate:
    """Return `estimate` with the table of `row_weights` [rows], as `save_weights` selects."""
    logs = data.logs
    if save_weights is None:
        is_simulated = data.source.get_static_logs() is None
        # Writing the weights of every seed would take longer than estimating.
        if is_simulated and data.seed:
            return estimate
        max_rows = _MAX_SIMULATED_ROWS if is_simulated else _MAX_FILE_ROWS
        if logs.row_count > max_rows:
            warning = (
                f"The log has over {max_rows:,} rows, so tables/weights.csv is not written. "
                "To write it, set algo.save_weights=true."
            )
            return estimate.extend(notes=[warning])
    elif not save_weights:
        return estimate
    labels = logs.episode_labels
    columns = {
        "episode": logs.episode if labels is None else labels.take(logs.episode),
        "step": logs.step + logs.first_step,
        "weight": row_weights,
    }
    return estimate.extend(tables={"weights": columns})
