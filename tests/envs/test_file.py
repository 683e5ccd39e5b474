from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from quantecon.markov import DiscreteDP, backward_induction

from bellmark.envs import file
from bellmark.envs.mdp.solvers import solve_discounted, solve_finite_horizon
from bellmark.envs.support.errors import InputError

HEADER = "state,action,next_state,probability,reward\n"
# Puterman, Markov Decision Processes, section 3.1, as in the documentation of DiscreteDP.
PUTERMAN = HEADER + "s,a,s,0.5,5\ns,a,t,0.5,5\ns,b,t,1,10\nt,a,t,1,-1\n"
P = np.array([[(0.5, 0.5), (0, 1)], [(0, 1), (0.5, 0.5)]])
R = np.array([[5, 10], [-1, -np.inf]])


@pytest.fixture
def build_from_table(tmp_path):
    def build_from_table(text, start=None):
        (tmp_path / "m.csv").write_bytes(text.encode())
        return file.build(file.Params(tmp_path / "m.csv", start))

    return build_from_table


@pytest.fixture
def build_from_archive(tmp_path):
    def build_from_archive(start=None, axes="sas", **arrays):
        np.savez(tmp_path / "m.npz", **arrays)
        return file.build(file.Params(tmp_path / "m.npz", start, axes))

    return build_from_archive


def test_puterman_example_matches_quantecon(build_from_table, build_from_archive):
    for mdp in (build_from_table(PUTERMAN), build_from_archive(P=P, R=R)):
        solution = solve_discounted(mdp, 0.95)
        np.testing.assert_allclose(solution.v, [-8.57142857, -20])
        assert solution.policy.tolist() == [0, 0]
        assert mdp.available[0].tolist() == [[True, True], [True, False]]


def test_growth_model_matches_quantecon(build_from_archive):
    """The stochastic growth example of QuantEcon's lecture on discrete dynamic programs."""
    stock, stored = np.ogrid[:16, :6]
    reward = np.where(stored <= stock, np.abs(stock - stored) ** 0.5, -np.inf)
    kernel = np.zeros((16, 6, 16))
    for stored_amount in range(6):
        kernel[:, stored_amount, stored_amount : stored_amount + 11] = 1 / 11
    reference, mdp = DiscreteDP(reward, kernel, 0.9), build_from_archive(P=kernel, R=reward)
    solution = solve_discounted(mdp, 0.9)
    np.testing.assert_allclose(solution.v[[0, -1]], [19.01740222, 23.27761762])
    np.testing.assert_allclose(solution.v, reference.solve().v, rtol=1e-12)
    assert solution.policy.tolist() == reference.solve().sigma.tolist()
    np.testing.assert_allclose(
        solve_finite_horizon(mdp, 7, 0.9).v, backward_induction(reference, 7)[0]
    )


def test_forest_model_matches_pymdptoolbox(build_from_archive):
    kernel = np.array([[[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]], [[1, 0, 0]] * 3])
    reward = [[0, 0], [0, 1], [4, 2]]
    with pytest.raises(InputError, match=r"m\.npz: P has shape \(2, 3, 3\).*\[A,S,S\]"):
        build_from_archive(P=kernel, R=reward)
    mdp = build_from_archive(P=kernel.swapaxes(0, 1), R=reward)
    np.testing.assert_allclose(solve_discounted(mdp, 0.9).v, [26.244, 29.484, 33.484])
    np.testing.assert_allclose(solve_finite_horizon(mdp, 3, 0.9).v[0], [2.6973, 5.9373, 9.9373])


def test_example_table_has_the_expected_values():
    mdp = file.build(file.Params(Path(__file__).parents[2] / "examples/my_mdp.csv", "failing"))
    assert mdp.state_labels == ("new", "worn", "failing", "(terminal)")
    assert mdp.action_labels == ("run", "service", "sell")
    assert mdp.initial.tolist() == [0, 0, 1, 0]
    np.testing.assert_allclose(solve_finite_horizon(mdp, 2).v[0], [19.1, 13.2, 5, 0])


@given(st.integers(0, 99), st.integers(1, 3), st.integers(1, 4), st.integers(1, 3))
def test_every_format_gives_the_same_model(
    tmp_path_factory, seed, step_count, state_count, action_count
):
    rng, directory = np.random.default_rng(seed), tmp_path_factory.mktemp("formats")
    kernel = rng.dirichlet(np.ones(state_count), (step_count, state_count, action_count))
    reward = rng.normal(-50, 100, kernel.shape)
    np.savez_compressed(directory / "m.npz", P=kernel, R=reward)
    names = ["step", "state", "action", "next_state"]
    frame = pd.DataFrame(dict(zip(names, np.nonzero(kernel), strict=True)))
    frame = frame.assign(probability=kernel.ravel(), reward=reward.ravel(), step=frame.step + 1)
    frame.to_csv(directory / "m.csv", sep=";", decimal=",", encoding="utf-8-sig")
    frame.to_parquet(directory / "m.parquet")
    value = np.zeros(state_count)
    for step in reversed(range(step_count)):
        value = (kernel[step] * (reward[step] + value)).sum(axis=2).max(axis=1)
    for path in directory.iterdir():
        mdp = file.build(file.Params(path, axes="sas"))
        np.testing.assert_allclose(solve_finite_horizon(mdp, step_count).v[0], value)


def test_duplicate_transitions_merge_and_terminal_rows_need_no_next_state(build_from_table):
    text = HEADER.replace("\n", ",terminal\n") + "s,a,s,.25,4,\ns,a,s,.25,0,\ns,a,,.5,-6,yes\n"
    mdp = build_from_table(text)
    assert (mdp.successor[:2].tolist(), mdp.entry_reward[:2].tolist()) == ([0, 1], [2, -6])
    np.testing.assert_allclose(solve_discounted(mdp, 0.5).v, [-2 / 0.75, 0])


def test_states_may_differ_by_step(build_from_table):
    mdp = build_from_table("step," + HEADER + "0,s,a,t,1,1\n1,t,b,end,1,2\n")
    assert solve_finite_horizon(mdp, 2).v[0] @ mdp.initial == 3


def test_labels_that_differ_only_by_case_may_be_distinct(build_from_table):
    mdp = build_from_table(HEADER + "g,a,G,1,0\ng,A,g,1,0\nG,a,g,1,1\n")
    assert (mdp.state_labels, mdp.action_labels) == (("g", "G"), ("a", "A"))


@pytest.mark.parametrize(
    ("probabilities", "accepted"),
    [
        ([0.333] * 3, True),
        ([0.33] * 3, True),
        ([0.333, 0.666], True),
        ([0.17] * 6, True),
        ([0.1429] * 7, True),
        ([0.3] * 3, False),
        ([0.5, 0.49], False),
        ([0.8, 0.15, 0.04], False),
        ([0.333, 0.333, 0.33], False),
        ([0.01] * 90, False),
        ([0.6, 0.5], False),
    ],
)
def test_probability_sums_tolerate_only_rounding_error(
    build_from_table, build_from_archive, probabilities, accepted
):
    state_count = len(probabilities)
    text = HEADER + "".join(f"s,a,s,{probability},1\n" for probability in probabilities)
    arrays = {
        "P": np.tile(np.float32(probabilities), (state_count, 1, 1)),
        "R": np.ones((state_count, 1)),
    }
    for build in (lambda: build_from_table(text), lambda: build_from_archive(**arrays)):
        if accepted:
            assert solve_discounted(build(), 0.5).v[0] == pytest.approx(2, abs=1e-12)
        else:
            with pytest.raises(InputError, match=r"tate ('s'|0), action ('a'|0).* not 1"):
                build()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PUTERMAN.replace("t,0.5", "t,0.4"), r"row 2: .*'s', action 'a' sum to 0.9.*rows 2, 3"),
        (PUTERMAN.replace("s,a,s", "s,A,s"), "row 2: .*sum to 0.5.*It may be 'a'"),
        (
            PUTERMAN + "Total,,,3,19\n",
            "row 6: action is empty.* If this row contains units, totals",
        ),
        (HEADER + ",,,%,EUR\ns,a,s,1,0\n", "row 2: probability .* If this row contains units"),
        (PUTERMAN + "t,b,s,-1,0\nt,b,t,2,0\n", "row 6: state 't', action 'b' has a negative"),
        (PUTERMAN.replace("1,10", "NaN,10"), r"row 4: probability \('NaN'\).*'s', action 'b'"),
        (PUTERMAN.replace("1,10", "1,"), r"row 4: reward \(an empty cell\).*'s', action 'b'"),
        (
            PUTERMAN.replace("b,t", "b,u"),
            "row 4: state 's', action 'b' leads to 'u'.*no available action",
        ),
        (PUTERMAN.replace("b,t", "b,T"), "row 4: .*no available action.*It may be 't'"),
        (PUTERMAN.replace("b,t", "b,"), "row 4: next_state is empty"),
        (PUTERMAN.replace("s,b", "S,b"), "row 4: state 'S' looks like 's' in row 2"),
        (PUTERMAN.replace("t,a", "t,A"), "row 5: action 'A' looks like 'a' in row 2"),
        ("step," + HEADER + "0,s,a,s,1,0\n2,s,a,s,1,0\n", "row 3: step 2 is listed, but"),
        ("step," + HEADER + "0,s,a,t,1,0\n1,s,a,s,1,0\n", "row 2: .*at the next step"),
        ("step," + HEADER + "1,t,a,s,1,0\n0,s,a,t,1,0\n", "'t', has no rows at the first step"),
    ],
)
def test_invalid_table_is_rejected(build_from_table, text, message):
    with pytest.raises(InputError, match=rf"m\.csv.*{message}"):
        build_from_table(text)


def test_terminal_array_ends_the_episode(build_from_archive):
    mdp = build_from_archive(P=P, R=R, terminal=[False, True])
    assert solve_discounted(mdp, 0.95).q[0] == pytest.approx([5 + 0.95 * 0.5 * 10, 10])
    assert mdp.successor[:3].tolist() == [0, mdp.terminal, mdp.terminal]
    by_step = build_from_archive(P=[P, P], R=[R, R], terminal=[0, 1])
    assert solve_finite_horizon(by_step, 2).v[0, 0] == 10


def test_env_start_overrides_the_initial_array(build_from_table, build_from_archive):
    assert build_from_archive(P=P, R=R, initial=[0.25, 0.75]).initial.tolist() == [0.25, 0.75]
    assert build_from_archive("1", P=P, R=R, initial=[1, 0]).initial.tolist() == [0, 1]
    with pytest.raises(InputError, match="index from 0 to 1"):
        build_from_archive("2", P=P, R=R)
    with pytest.raises(InputError, match=r"env.start=T is not a state.*'t'"):
        build_from_table(PUTERMAN, "T")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"T": P, "R": R}, "no array P, only T, R"),
        ({"P": P, "R": R, "terminal": [1, 1]}, "start in state 0, which is terminal"),
        ({"P": P, "R": R, "terminal": [0, 1], "initial": [0.5, 0.5]}, "1, which is terminal"),
        ({"P": P * 0.9, "R": R}, "State 0, action 0 has probabilities that sum to 0.9"),
        ({"P": P * np.nan, "R": R}, "State 0, action 0 has a probability that is not a finite"),
        ({"P": 2 * P - P[..., ::-1], "R": R}, "State 0, action 1 has a negative probability"),
        ({"P": P, "R": R * [1, np.nan]}, "State 0, action 1 has a reward that is not a finite"),
        ({"P": P * [[[1]], [[0]]], "R": R}, "State 1 has no way out"),
        ({"P": P, "R": [1, 2, 3]}, r"R has shape \(3,\)"),
        ({"P": 1.0, "R": 1.0}, r"P has shape \(\)"),
        ({"P": P + 0j, "R": R}, "P has type complex128; expected real numbers"),
        ({"P": P, "R": R, "initial": [0.5, 0.2]}, "The start must be"),
        (
            {"P": P, "R": R, "terminal": [1]},
            "terminal is .1.; expected true or false for each of the 2",
        ),
        ({"P": P, "R": R, "init": [0, 1]}, "the array init would be ignored"),
    ],
)
def test_invalid_archive_is_rejected(build_from_archive, arrays, message):
    with pytest.raises(InputError, match=rf"m\.npz: .*{message}"):
        build_from_archive(**arrays)


def test_an_archive_is_read_without_pickle(build_from_archive, tmp_path):
    class Marker:
        def __reduce__(self):
            return Path.touch, (tmp_path / "unpickled",)

    with pytest.raises(InputError, match="pickled objects are never loaded"):
        build_from_archive(P=np.array([Marker()]), R=R)
    assert build_from_archive(P=P, R=R, notes=np.array([Marker()])).state_count == 2
    assert not (tmp_path / "unpickled").exists()


def test_truncated_archive_is_rejected(build_from_archive, tmp_path):
    build_from_archive(P=P, R=R)
    (tmp_path / "m.npz").write_bytes((tmp_path / "m.npz").read_bytes()[:100])
    with pytest.raises(InputError, match=r"not a whole \.npz archive"):
        file.build(file.Params(tmp_path / "m.npz"))
