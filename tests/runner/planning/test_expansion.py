import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bellmark.runner.config import catalog, overrides
from bellmark.runner.config.hydra_adapter import HydraAdapter
from bellmark.runner.config.request import Request
from bellmark.runner.planning.expansion import expand_request
from bellmark.runner.storage import seed_ranges


def expand_command(command):
    return expand_request(Request(overrides.parse_overrides(shlex.split(command)), HydraAdapter()))


def list_values(command, key):
    return [spec.config.get(key) for spec in expand_command(command)]


@pytest.mark.parametrize(
    ("short", "long"),
    [
        ("algo=fedsarsa N=3 K=7 T=1e3", "algo=fedsarsa agents=3 local_steps=7 steps=1000"),
        ("algo=ucb_advantage β=0.5 K=1e5", "algo=ucb_advantage beta=0.5 episodes=100000"),
        ("algo=delayed_q ε=0.5 δ=0.1", "algo=delayed_q epsilon=0.5 delta=0.1"),
        ("algo=fedsarsa +agents=3 ++algo.alpha=1", "algo=fedsarsa agents=3 algo.alpha=1.0"),
        ("algo=fedsarsa agents=10", "algo=fedsarsa"),
    ],
)
def test_key_aliases_give_one_run_id(short, long):
    (left,), (right,) = expand_command(short), expand_command(long)
    assert (left.run_id, left.config) == (right.run_id, right.config)


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("env.path=données (1).csv,bob's [2]#.csv", ["données (1).csv", "bob's [2]#.csv"]),
        (r"env.path=logs\new.csv", [r"logs\new.csv"]),
        ("env.start='a,b',007,café,1.10,=1+1", ["a,b", "007", "café", "1.10", "=1+1"]),
        ("env.start=null", [None]),
        ("algo.m='null','[1]'", ["null", "[1]"]),
        ("algo.m={a:'x y',b:[1,'2']},{}", [{"a": "x y", "b": [1, "2"]}, {}]),
        ("algo.m=1, 2e3,null,true,-0.5", [1, 2000.0, None, True, -0.5]),
        ("env.reward_range=[0,1],[-1,1]", [[0, 1], [-1, 1]]),
    ],
)
def test_values_are_parsed_without_conversion(override, expected):
    assert list(overrides.parse_overrides([override]).axes.values()) == [expected]


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False)
STRINGS = st.text(st.sampled_from("a1 ,:'\"\\[]{}é"))
NESTED_VALUES = st.recursive(
    SCALARS | STRINGS,
    lambda items: st.lists(items) | st.dictionaries(st.sampled_from(["a", "max_depth"]), items),
    max_leaves=6,
)


@given(NESTED_VALUES)
def test_parsing_inverts_formatting(value):
    override = f"key={overrides.format_override_value(value)}"
    assert overrides.parse_overrides([override]).axes == {"key": [value]}


def test_range_values_equal_explicit_values():
    alphas = list_values("algo=fedsarsa algo.alpha=range(0.05,0.21,0.05)", "algo.alpha")
    assert alphas == [0.05, 0.1, 0.15, 0.2]


def test_repeated_values_are_one_point():
    assert list_values("algo=fedsarsa agents=10,1e1,10.0", "agents") == [10]


def test_an_algorithm_runs_once_for_a_key_that_it_does_not_read():
    assert list_values("algo=ucb_hoeffding,ucb_advantage β=0.05,0.5", "beta") == [None, 0.05, 0.5]


def test_k_alias_depends_on_the_family():
    federated, episodic = expand_command("algo=fedsarsa,ucb_hoeffding env=garnet env.horizon=3 K=7")
    assert (federated.config["local_steps"], episodic.config["episodes"]) == (7, 7)


@pytest.mark.parametrize("family", catalog.list_options("family"))
def test_algorithms_named_together_share_environment_and_budget(family):
    names = [
        name
        for name in catalog.list_options("algo")
        if catalog.load_entry("algo", name)["family"] == family
    ]
    specs = expand_command(f"algo={','.join(names)}")
    assert len(specs) == len(names)
    assert len({(spec.instance_key, repr(spec.settings), spec.seeds) for spec in specs}) == 1


def test_an_interpolation_follows_the_swept_key():
    specs = expand_command("algo=fedsarsa env.eps_p=0.1,0.5 env.eps_r=${env.eps_p}")
    assert [spec.config["env.eps_r"] for spec in specs] == [0.1, 0.5]


def test_swept_seed_values_merge_into_one_run():
    (spec,) = expand_command("algo=fedsarsa seed=0,3,10 seeds=3")
    assert spec.seeds == (range(6), range(10, 13))


def test_algo_narrows_an_experiment_and_other_keys_override_it():
    specs = expand_command("experiment=regret algo=amb seeds=2 K=50")
    assert {spec.config["algo"] for spec in specs} == {"amb"}
    assert {(spec.config["episodes"], spec.seeds) for spec in specs} == {(50, (range(2),))}


RANGES = st.lists(st.builds(range, st.integers(0, 30), st.integers(0, 30)), max_size=6)


@given(RANGES, RANGES)
def test_seed_ranges_behave_as_sets(left_ranges, right_ranges):
    def list_seeds(ranges):
        return [seed for seed_range in ranges for seed in seed_range]

    union = seed_ranges.merge_ranges(left_ranges)
    assert list_seeds(union) == sorted(set(list_seeds(left_ranges)))
    assert list_seeds(seed_ranges.subtract_ranges(union, right_ranges)) == sorted(
        {*list_seeds(left_ranges)} - {*list_seeds(right_ranges)}
    )
    assert seed_ranges.parse_ranges(seed_ranges.format_ranges(union)) == union
