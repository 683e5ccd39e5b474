"""Choosing the affine map from an environment's rewards onto [0, 1]."""


def choose_reward_bounds(
    min_reward: float, max_reward: float, *, include_zero: bool = False, stretch: bool = False
) -> tuple[float, float]:
    """Return the rewards (low, high) that `Mdp.rescale_rewards` is to map to 0 and 1.

    Rewards within [0, 1] are left unchanged, unless `stretch`. `include_zero` extends
    [`min_reward`, `max_reward`] to contain 0.
    """
    if min_reward >= 0 and max_reward <= 1 and not stretch:
        return 0.0, 1.0
    if include_zero:
        return min(0.0, min_reward), max(0.0, max_reward)
    return min_reward, max_reward
