import pytest

from bellmark.algorithms.common.reward_scaling import choose_reward_bounds


@pytest.mark.parametrize(
    ("min_reward", "max_reward", "options", "expected"),
    [
        (0.2, 0.7, {}, (0, 1)),
        (0.2, 0.7, {"stretch": True}, (0.2, 0.7)),
        (2, 5, {}, (2, 5)),
        (2, 5, {"include_zero": True}, (0, 5)),
        (-5, -2, {"include_zero": True}, (-5, 0)),
    ],
)
def test_reward_bounds(min_reward, max_reward, options, expected):
    assert choose_reward_bounds(min_reward, max_reward, **options) == expected
