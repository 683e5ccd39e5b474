"""A model for each agent, from a table, an archive or a list."""

import numpy as np
import pytest
import yaml

import bellmark
from bellmark import InputError
from bellmark.envs import file
from bellmark.envs.mdp.agents import align_agent_models

TABLE = """agent,state,action,next_state,probability,reward,terminal
north,low,wait,low,1,1,false
south,high,wait,high,1,4,false
north,low,move,high,1,0,false
north,high,wait,high,1,3,false
south,low,move,,1,7,true
south,low,wait,low,1,0,false
"""


def get_values(model):
    solution = bellmark.solve(model, gamma=0.5)
    return dict(zip(solution.state_labels, solution.v, strict=True))


def test_a_table_gives_aligned_models_with_their_own_starts(tmp_path):
    (tmp_path / "m.csv").write_text(TABLE)
    north, south = file.build(file.Params(tmp_path / "m.csv"))
    assert (north.name, south.name) == ("north", "south")
    assert (north.shape, north.terminal) == (south.shape, south.terminal) == ((1, 3, 2), 2)
    assert (north.initial.tolist(), south.initial.tolist()) == ([1, 0, 0], [0, 1, 0])
    assert get_values(north) == pytest.approx({"low": 3, "high": 6})
    assert get_values(south) == pytest.approx({"low": 7, "high": 8})
    assert file.build(file.Params(tmp_path / "m.csv", "low"))[1].initial.tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("south,high,wait,low,0.5,0,false", "row 3: .* agent 'south', state 'high'.* sum to 1.5"),
        ("west,low,wait,high,1,0,false", "row 8: agent 'west', .* leads to 'high'"),
    ],
)
def test_table_errors_name_the_agent(tmp_path, row, message):
    (tmp_path / "m.csv").write_text(TABLE + row)
    with pytest.raises(InputError, match=message):
        file.build(file.Params(tmp_path / "m.csv"))


def test_describe_solves_each_agent_and_other_families_refuse(run_cli, working_directory):
    (working_directory / "m.csv").write_text(TABLE)
    output = run_cli("bellmark describe env=file env.path=m.csv env.gamma=0.5").out
    description = yaml.safe_load(output)
    # Only `move` in `low` has different next states, and its rewards differ by the maximum, 7.
    assert (description["eps_p"], description["eps_r"]) == (2, 1)
    agents = description["agents"]
    values = {name: agent["optimal_value"] for name, agent in agents.items()}
    assert values == pytest.approx({"north": 3, "south": 8})
    error = run_cli("run algo=q_learning env=file env.path=m.csv", code=1).err
    assert "a model for each of 2 agents" in error


def test_an_archive_gives_a_model_for_each_agent(tmp_path):
    rng = np.random.default_rng(0)
    P, R = rng.dirichlet(np.ones(3), (2, 3, 2)), rng.normal(size=(2, 3, 2))
    features = rng.normal(size=(3, 2, 4))
    arrays = {"agent_R": R, "agent_initial": [2, 1], "agent_labels": ["x", "y"]}
    np.savez(tmp_path / "m.npz", agent_P=P, features=features, **arrays)
    models = file.build(file.Params(tmp_path / "m.npz"))
    assert [model.name for model in models] == ["x", "y"]
    assert [model.instance_hash for model in models] == [
        bellmark.from_arrays(P[agent], R[agent], 2 - agent, features=features).instance_hash
        for agent in range(2)
    ]
    for kernels, message in [
        (P * np.array([1, 2])[:, None, None, None], "Agent 'y': State 0, action 0 .* sum to 2"),
        (P[:1], r"agent_R has shape \(2, 3, 2\)"),
    ]:
        np.savez(tmp_path / "m.npz", agent_P=kernels, **arrays)
        with pytest.raises(InputError, match=message):
            file.build(file.Params(tmp_path / "m.npz"))


def test_alignment_keeps_the_values_of_shuffled_models():
    rng = np.random.default_rng(1)
    for _ in range(30):
        models = []
        for _ in range(3):
            states = rng.permutation(5)[: rng.integers(1, 6)].tolist()
            rows = [
                (state, action, rng.choice(states), 0.5, rng.normal(), rng.random() < 0.05)
                for state in states
                for action in rng.permutation(3)[:2].tolist()
                for _ in range(2)
            ]
            models.append(bellmark.from_rows(rows))
        aligned = align_agent_models(models)
        assert len({(m.shape, m.terminal, m.state_labels, m.action_labels) for m in aligned}) == 1
        assert align_agent_models(aligned) == aligned
        for model, result in zip(models, aligned, strict=True):
            expected = get_values(model)
            assert {state: get_values(result)[state] for state in expected} == pytest.approx(
                expected
            )
            assert result.state_labels[result.initial.argmax()] == model.state_labels[0]


def test_features_follow_their_labels():
    rows = [("a", "go", "b", 1, 0), ("b", "go", "a", 1, 1)]
    forward = bellmark.from_rows(rows)
    backward = bellmark.from_rows(rows[::-1], features=[[[2.0]], [[1.0]]])
    for model in align_agent_models({"x": forward, "y": backward}):
        assert model.features.ravel().tolist() == [1, 2]
    for other, message in [
        (bellmark.from_rows(rows, features=[[[2.0]], [[1.0]]]), "features that differ"),
        (bellmark.from_rows([("c", "go", "c", 1, 0)]), "without features in state 'c'"),
        (bellmark.from_rows(rows, bernoulli=True), "bernoulli=True"),
        (rows, "is a list"),
    ]:
        with pytest.raises(InputError, match=f"Agent 'z' .*{message}"):
            align_agent_models({"y": backward, "z": other})
