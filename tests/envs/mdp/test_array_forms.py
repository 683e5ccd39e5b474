"""Each array form, in Python and in files, gives the values of plain value iteration."""

import numpy as np
import pytest
import scipy.io
import yaml
from scipy.sparse import coo_array, csc_matrix, csr_array

import bellmark
from bellmark import InputError

RNG = np.random.default_rng(3)
S, A = 4, 3
P = RNG.dirichlet(np.ones(S), (S, A))
TRANSITION_R = RNG.normal(size=(S, A, S))
R = (P * TRANSITION_R).sum(axis=2)
PAIRS = RNG.permutation(S * A)
PAIR_FORM = {
    "P": P.reshape(-1, S)[PAIRS],
    "R": R.ravel()[PAIRS],
    "s_indices": PAIRS // A,
    "a_indices": PAIRS % A,
}


def iterate_values(reward=R):
    v = np.zeros(S)
    for _ in range(400):
        v = (reward + 0.9 * P @ v).max(axis=1)
    return v


def split_actions(array, convert=csr_array):
    matrices = np.empty(A, object)
    for action in range(A):
        matrices[action] = convert(array[:, action])
    return matrices


@pytest.mark.parametrize(
    "arguments",
    [
        {"P": P, "R": R},
        {"P": list(split_actions(P)), "R": R},
        {"P": tuple(split_actions(P, csc_matrix)), "R": csr_array(R), "axes": "ass"},
        {"P": split_actions(P), "R": split_actions(TRANSITION_R)},
        {"P": split_actions(P, np.array), "R": TRANSITION_R.swapaxes(0, 1)},
        {"P": P.swapaxes(0, 1), "R": list(split_actions(TRANSITION_R)), "axes": "ass"},
        {"P": P.swapaxes(1, 2), "R": TRANSITION_R.swapaxes(1, 2), "axes": "ssa"},
        {"P": csr_array(P.reshape(-1, S)), "R": R.ravel()},
        {"P": csr_array(P.reshape(-1, S)), "R": csr_array(TRANSITION_R.reshape(-1, S))},
        {"P": coo_array(P), "R": coo_array(TRANSITION_R)},
        {"P": coo_array(P.swapaxes(0, 1)), "R": R, "axes": "ass"},
        {"P": coo_array(P.swapaxes(1, 2)), "R": R, "axes": "ssa"},
        PAIR_FORM,
        PAIR_FORM | {"P": csr_array(PAIR_FORM["P"])},
    ],
)
def test_every_form_gives_the_values_of_value_iteration(arguments):
    solution = bellmark.solve(**arguments, gamma=0.9)
    assert solution.v == pytest.approx(iterate_values())
    model = bellmark.from_arrays(**arguments)
    assert bellmark.evaluate(model, solution.policy, gamma=0.9).v == pytest.approx(solution.v)


@pytest.mark.parametrize("kernel", [P, list(split_actions(P))])
def test_a_reward_vector_is_per_state(kernel):
    assert bellmark.solve(kernel, R[:, 0], gamma=0.9).v == pytest.approx(iterate_values(R[:, :1]))


def test_pairs_that_are_absent_or_have_infinite_cost_are_unavailable():
    arguments = {"s_indices": [0, 0, 1, 1], "a_indices": [0, 1, 0, 2], "gamma": 0.95}
    solution = bellmark.solve(
        [[0.5, 0.5], [0, 1], [0, 1], [1, 0]], [5, 10, -1, -np.inf], **arguments
    )
    assert solution.v == pytest.approx([-60 / 7, -20])
    assert np.isinf(solution.q).tolist() == [[False, False, True], [False, True, True]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"P": P}, "R is None"),
        ({"P": [csr_array(P[:, 0]), csr_array(P[1:, 1])], "R": R}, r"P\[1\] has shape \(3, 4\)"),
        ({"P": list(split_actions(P)), "R": R.T}, r"R has shape \(3, 4\)"),
        ({"P": csr_array(P.reshape(-1, S)[1:]), "R": R}, "give s_indices and a_indices"),
        ({"P": [[[1], [1, 0]]], "R": R}, "expected a rectangular array"),
        (PAIR_FORM | {"a_indices": None}, "a_indices is None"),
        (PAIR_FORM | {"s_indices": PAIRS // A + 1}, "integers from 0 to 3"),
        (PAIR_FORM | {"a_indices": PAIRS % 2}, "expected each pair at most once"),
        ({"P": bellmark.from_arrays(P, R), "R": 0.9}, "R is 0.9, but has no meaning"),
        ({"P": "absent.csv"}, "does not exist"),
    ],
)
def test_invalid_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        bellmark.solve(**arguments, gamma=0.9)


@pytest.mark.parametrize(
    ("name", "arrays"),
    [
        ("m.npz", {"P": P, "cost": -R}),
        ("m.npz", {"P": P, "R": R, "cost": R}),
        ("m.npz", {"Q": P, "R": R}),
        ("m.npz", PAIR_FORM),
        ("m.mat", {"P": P, "R": R, "initial": np.eye(S)[1]}),
        ("m.mat", {"P": P.swapaxes(1, 2), "R": R, "terminal": np.zeros(S, bool)}),
        ("m.mat", {"P": split_actions(P), "R": split_actions(TRANSITION_R)}),
        ("m.mat", {"P": split_actions(P, np.array), "cost": csr_array(-R)}),
    ],
)
def test_archives_give_the_same_values(tmp_path, name, arrays):
    if name.endswith(".mat"):
        scipy.io.savemat(tmp_path / name, arrays, do_compression=True)
    else:
        np.savez(tmp_path / name, **arrays)
    assert bellmark.solve(tmp_path / name, gamma=0.9).v == pytest.approx(iterate_values())


def test_a_mat_file_has_labels_and_may_need_the_axis_order(tmp_path):
    path = tmp_path / "m.mat"
    labels = {"state_labels": np.array(["low", "high"], object), "action_labels": ["stay", "go"]}
    kernel = np.stack([np.eye(2), np.eye(2)[::-1]], axis=2)
    kernel[1, :, 1] = 0.5
    scipy.io.savemat(path, {"P": kernel, "R": [[0, 0], [1, 0]], **labels})
    with pytest.raises(InputError, match=r"env\.axes=ssa"):
        bellmark.solve(path, gamma=0.9)
    solution = bellmark.solve(path, gamma=0.9, axes="ssa")
    assert solution.v == pytest.approx([9, 10])
    assert (solution.state_labels, solution.action_labels) == (("low", "high"), ("stay", "go"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.mat", b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + bytes(400), "7.3.*'-v7'"),
        ("m.mat", b"state,action\n" * 20, "not a whole MAT-file"),
        ("m.h5", b"\x89HDF\r\n\x1a\n" + bytes(400), r"HDF5.*numpy\.savez"),
    ],
)
def test_unreadable_formats_get_advice(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        bellmark.solve(tmp_path / name, gamma=0.9)


def test_a_mat_file_that_crashes_the_parser_is_an_input_error(tmp_path):
    path = tmp_path / "m.mat"
    scipy.io.savemat(path, {"P": P, "R": R})
    data_tag = np.array([9, P.nbytes], np.uint32).tobytes()  # 9 is the type code of float64.
    path.write_bytes(path.read_bytes().replace(data_tag, b"\0" + data_tag[1:]))
    with pytest.raises(InputError, match="not a whole MAT-file"):
        bellmark.solve(path, gamma=0.9)


def test_a_policy_need_not_choose_in_an_archives_terminal_states(tmp_path):
    np.savez(tmp_path / "m.npz", P=P, R=R, terminal=np.arange(S) == S - 1)
    v = bellmark.evaluate(tmp_path / "m.npz", np.full((S, A), 1 / A), gamma=1).v
    expected = np.linalg.solve(np.eye(S - 1) - P.mean(axis=1)[:-1, :-1], R.mean(axis=1)[:-1])
    assert v == pytest.approx([*expected, 0])


@pytest.mark.parametrize(
    ("header", "columns", "expected"),
    [
        ("idstatefrom,idaction,idstateto,probability,reward", None, [27, 30]),
        ("state,action,next_state,prob,cost", None, [-10, -30]),
        ("von,wahl,nach,p,preis", "{state:von,action:wahl,next_state:nach,cost:preis}", [-10, -30]),
        ("state,action,next_state,probability,gain", "{reward:gain}", [27, 30]),
    ],
)
def test_tables_may_have_costs_and_their_own_names(
    run_cli, working_directory, header, columns, expected
):
    (working_directory / "m.csv").write_text(f"{header}\n0,0,0,1,1\n0,1,1,1,0\n1,0,1,1,3\n")
    mapping = f" 'env.columns={columns}'" if columns else ""
    output = run_cli(f"bellmark describe env=file env.path=m.csv env.gamma=0.9{mapping}").out
    assert list(yaml.safe_load(output)["optimal_values"].values()) == pytest.approx(expected)
    solution = bellmark.solve(
        "m.csv", gamma=0.9, columns=columns and yaml.safe_load(columns.replace(":", ": "))
    )
    assert solution.v == pytest.approx(expected)


@pytest.mark.parametrize(("objective", "factor"), [("env.gamma=0.5", 2), ("env.horizon=3", 3)])
def test_describe_lists_every_state_on_request(run_cli, working_directory, objective, factor):
    np.savez(working_directory / "m.npz", P=np.eye(60)[:, None], R=np.arange(60))
    command = f"bellmark describe env=file env.path=m.npz {objective}"
    assert "optimal_values" not in run_cli(command).out
    values = yaml.safe_load(run_cli(f"{command} env.list_states=true").out)["optimal_values"]
    assert values == pytest.approx({str(state): factor * state for state in range(60)})
