from pathlib import Path

import numpy as np

from bellmark.algorithms.common.generators import make_rng
from bellmark.envs import river_swim
from bellmark.envs.user_code.loading import load_user_module


def test_measure_records_the_draws_of_each_seed_past_the_early_stop(harness):
    algorithm = load_user_module(Path(__file__).with_name("random_counter.py"))
    task = harness.make_task(river_swim.build(river_swim.Params()), 0.9, algorithm, steps=250_000)
    steps = np.array([10, 100_000, 250_000])
    _, metrics = harness.run_task(task, steps, seeds=range(3, 5))
    expected = [make_rng(seed).random(250_000).cumsum()[steps - 1] for seed in (3, 4)]
    np.testing.assert_allclose(metrics["weighted_sum"], expected, rtol=1e-12)
