from bellmark.algorithms.episodic.ucb_hoeffding import Params, first_value, start, update_with
from bellmark.envs.compiling import inline

FAMILY = "episodic"


@inline
def bonus(constants, step, visits):
    return constants.c1 * (constants.horizon - step) / visits**0.6


update = update_with(bonus)
