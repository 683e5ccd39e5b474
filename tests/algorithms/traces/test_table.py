import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bellmark.algorithms.common.array_trees import select_seed
from bellmark.algorithms.traces import table as tables
from bellmark.algorithms.traces.engine import deferred_updates
from bellmark.envs.support.errors import InputError


def make_table(q, optimal):
    table = select_seed(tables.allocate_tables(1, *q.shape, 10.0), 0)
    for pair in range(q.size):
        tables.init_entry(table, pair, q.flat[pair], optimal.flat[pair])
    tables.recompute_squared_error(table)
    return table


def read_all_pairs(function, table):
    pairs = np.ndindex(table.states, table.actions)
    return np.reshape([function(table, *pair) for pair in pairs], (table.states, table.actions))


@given(st.integers(0, 2**32), st.integers(1, 5), st.integers(1, 4))
def test_any_sweeps_and_additions_match_plain_arrays(seed, state_count, action_count):
    rng = np.random.default_rng(seed)
    q, optimal = rng.normal(size=(2, state_count, action_count))
    table, z = make_table(q, optimal), np.zeros_like(q)
    for _ in range(200):
        amount = rng.normal()
        if rng.random() < 0.6:
            decay = rng.choice([0, 1e-9, 0.5, 1, 1.2], p=[0.05, 0.1, 0.35, 0.4, 0.1])
            tables.sweep(table, decay, amount)
            z *= decay
            q += amount * z
        else:
            pair = rng.integers(state_count), rng.integers(action_count)
            mark = rng.choice([0, 1, -z[pair], 1 - z[pair]])
            tables.add(table, *pair, amount, mark)
            q[pair] += amount
            z[pair] += mark
        assert tables.get_squared_error(table, 0.0) == pytest.approx(
            ((q - optimal) ** 2).sum(), 1e-10
        )
    np.testing.assert_allclose(read_all_pairs(tables.value, table), q, atol=1e-12)
    np.testing.assert_allclose(read_all_pairs(tables.trace, table), z, atol=1e-12)
    assert tables.best_value(table, 0) == read_all_pairs(tables.value, table)[0].max()


@given(st.integers(0, 2**32), st.integers(1, deferred_updates.SLOT_COUNT - 1))
def test_the_vector_sweep_equals_the_numpy_sweep_bitwise(seed, next_slot):
    rng = np.random.default_rng(seed)
    table = make_table(np.zeros((1, 1)), np.ones((1, 1)))
    record, (decay, amount) = table.update_buffer[0], rng.normal(size=2)
    record["decay_factors"], record["value_increments"] = factors, increments = rng.normal(
        size=(2, deferred_updates.SLOT_COUNT)
    )
    record["current_slot"] = next_slot - 1
    tables.sweep(table, decay, amount)
    deferred_updates.defer_trace_update(factors, increments, next_slot - 1, decay, amount)
    np.testing.assert_array_equal(
        [record["decay_factors"], record["value_increments"]], [factors, increments]
    )


def test_a_very_small_trace_still_breaks_a_tie_at_zero():
    table = make_table(np.zeros((1, 2)), np.ones((1, 2)))
    tables.add(table, 0, 1, 0.0, 1.0)
    for _ in range(200):
        tables.sweep(table, 0.1, 0.0)
    tables.sweep(table, 1.0, 1.0)
    assert read_all_pairs(tables.value, table)[0] == pytest.approx([0, 1e-200], rel=1e-12, abs=0)


def test_negligible_traces_are_removed_from_the_active_pairs():
    table = make_table(np.ones((1000, 1)), np.zeros((1000, 1)))
    for state in range(1000):
        tables.sweep(table, 0.5, 0.0)
        tables.add(table, state, 0, 0.0, 1.0)
    # 2^-58 of a TD error of 10 does not change a Q-value of 1.
    assert 58 <= np.count_nonzero(table.slots) <= 58 + tables.SLOT_COUNT


def test_the_error_is_exact_after_a_large_transient():
    table = make_table(np.zeros((2, 1)), np.full((2, 1), 1e-3))
    for amount in (1e8, -1e8):
        tables.add(table, 0, 0, amount, 0.0)
        error = tables.get_squared_error(table, 0.0)
    assert error == pytest.approx(2e-6, rel=1e-12)


@pytest.mark.parametrize("pair", [(2, 0), (0, 2), (-1, 0), (0, -1)])
def test_a_pair_out_of_range_is_rejected(pair):
    table = make_table(np.zeros((2, 2)), np.ones((2, 2)))
    with pytest.raises(InputError, match="does not exist"):
        tables.value(table, *pair)
    with pytest.raises(InputError, match="does not exist"):
        tables.add(table, *pair, 1.0, 1.0)


def test_a_pair_that_is_not_scored_cannot_be_updated():
    table = make_table(np.array([[0, -np.inf]]), np.array([[1, -np.inf]]))
    with pytest.raises(InputError, match="not available"):
        tables.add(table, 0, 1, 1.0, 1.0)
