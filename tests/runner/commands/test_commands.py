import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy import stats

import bellmark
from bellmark.envs.mdp.model import Mdp
from bellmark.runner.config import catalog
from bellmark.runner.config.components import ComponentRegistry
from bellmark.runner.config.hydra_adapter import HydraAdapter
from bellmark.runner.config.schema import ParamGroup


def test_the_headline_command_writes_rows_summary_and_figures(run_cli, working_directory):
    result = run_cli("run algo=fedsarsa agents=40")
    (directory,) = (working_directory / "outputs").iterdir()
    rows, summary = (pd.read_csv(directory / name) for name in ("results.csv", "summary.csv"))
    assert list(rows) == ["run", "algo", "env", "seed", "step", "metric", "value"]
    last = rows.query("metric == 'mse' and step == 20000")["value"]
    low, high = stats.t.interval(0.95, 9, last.mean(), stats.sem(last))
    (summary_row,) = summary.query("metric == 'mse'").itertuples()
    assert (
        summary_row.mean,
        summary_row.ci_low,
        summary_row.ci_high,
        summary_row.seeds,
    ) == pytest.approx((last.mean(), low, high, 10))
    assert pd.read_csv(directory / "runs.csv")["agents"].tolist() == [40]
    assert f"outputs/{directory.name}/figures/mse.png" in result.out
    assert result.err == ""  # No progress bar when piped.
    pdf = (directory / "figures/mse.pdf").read_bytes()
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("algo=fedsarsa agents=0", "agents=0 is not allowed: give an integer at least 1"),
        ("algo=fedsarsa agents=2.5", "agents=2.5 is not allowed"),
        ("algo=fedsarsa agnets=4", "nearest valid key is agents"),
        ("algo=fedsarsa alpha=0.1", "nearest valid key is algo.alpha"),
        ("algo=fedsarsa β=0.1", "beta is not a key of fedsarsa"),
        ("algo=fedsarsa algo.explore=0.2", "needs algo.policy=epsilon_greedy"),
        ("algo=fedsrsa", "Did you mean algo=fedsarsa?"),
        ("algo=fedsarsa env=garnett", "Did you mean env=garnet?"),
        ("experiment=regrets", "Did you mean experiment=regret?"),
        ("algo=absent.py", "There is no file"),
        ("algo=fedsarsa env=m.csv", "Did you mean env=file env.path=m.csv?"),
        ("algo=fedsarsa env.path=m.csv", "add env=file"),
        ("-m algo=fedsarsa agents=range(1,3,0)", "Cannot read agents"),
        ("agents=3", "Name an algorithm"),
        ("algo=fedsarsa env=garnet env.states=1e9", "lower env.states"),
        ("algo=fedsarsa agents=1e9", "lower agents"),
        ("algo=fedsarsa agents=1,2", "add -m"),
        ("-m algo=fedsarsa agents=1,2,0", "agents=0"),
        ("-m algo=fedsarsa agents=1, 2", "agents=1,"),
        ("algo=fedsarsa K=1 local_steps=2", "K and local_steps are one key"),
        ("-m algo=fedsarsa agents=range(1,1e9)", "the limit is 250,000"),
        ("-m algo=fedsarsa agents=range(1,1000) K=range(1,1000)", "the limit is 250,000"),
        ("-m algo=fedsarsa agents=range(1,200) seeds=1e4", "more than 100,000,000 rows"),
        ("algo=watkins_q algo.gate=0.5", "watkins_q is defined by algo.gate=0"),
        ("algo=fedsarsa hydra.run.dir=x", "give out=DIR"),
        ("algo=fedsarsa hydra/launcher=nowhere", "bellmark[slurm]"),
        ("algo=fedsarsa jobs=3", "hydra/launcher"),
        ("algo=fedsarsa quick=true", "add experiment=NAME"),
        ("algo=fedsarsa agents=${nothing}", "Cannot resolve"),
    ],
)
def test_invalid_input_gives_one_message_and_leaves_nothing(
    run_cli, working_directory, overrides, message
):
    result = run_cli(f"run {overrides}", code=1)
    assert message in result.err
    assert result.err.startswith("Error: ")
    assert (result.out, list(working_directory.iterdir())) == ("", [])


def test_a_sweep_has_a_column_for_each_key_that_differs(run_cli):
    run_cli("run -m algo=fedsarsa agents=1,3 env.eps_r=0,0.5 T=50 seeds=2 checkpoints=7 out=a")
    rows = pd.read_csv("a/results.csv")
    assert list(rows)[7:] == ["agents", "env.eps_r"]
    assert set(rows["metric"]) == {"mse", "mse_federation", "rounds", "communicated"}
    assert len(rows) == 4 * 2 * 7 * 4
    assert rows["step"].max() == 50


def test_one_seed_leaves_intervals_empty(run_cli):
    run_cli("run algo=fedsarsa T=50 seeds=1 out=a figures=false")
    assert pd.read_csv("a/summary.csv")[["ci_low", "ci_high"]].isna().all(axis=None)


def test_a_summary_equals_the_means_of_the_seeds(run_cli):
    for keep in ("seeds", "summary"):
        run_cli(f"run algo=fedsarsa T=50 seeds=30 checkpoints=5 keep={keep} out={keep}")
    seed_rows, summary_rows = (pd.read_csv(f"{keep}/results.csv") for keep in ("seeds", "summary"))
    means = seed_rows.groupby(["step", "metric"])["value"].mean()
    np.testing.assert_allclose(
        summary_rows.set_index(["step", "metric"])["value"].sort_index(), means
    )


def test_a_dry_run_writes_nothing_and_counts_the_missing_seeds(run_cli, working_directory):
    result = run_cli("run -m algo=fedsarsa agents=1,2 T=50 dry_run=true out=a")
    assert all(f"Estimated {resource}" in result.out for resource in ("time", "memory", "disk"))
    assert list(working_directory.iterdir()) == []
    run_cli("run algo=fedsarsa agents=1 T=50 out=a figures=false")
    result = run_cli("run -m algo=fedsarsa agents=1,2 T=50 dry_run=true out=a")
    assert result.out.splitlines()[1].split()[2:5] == ["2", "20", "10"]


@pytest.mark.parametrize("algo", catalog.list_options("algo"))
def test_every_algorithm_shows_its_config_and_keys(run_cli, algo):
    assert yaml.safe_load(run_cli(f"run algo={algo} seed=4 --cfg job").out)["seed"] == 4
    assert "seeds=" in run_cli(f"run algo={algo} --help").out
    assert f"  {algo} " in run_cli("bellmark list").out


def compute_optimal_value(mdp, horizon, gamma):
    """Value iteration, over `horizon` steps or until the error is negligible."""
    values = np.zeros(mdp.state_count)
    for step in reversed(range(horizon or int(25 / (1 - gamma)))):
        layer = min(step, mdp.layer_count - 1)
        q = mdp.reward[layer] + gamma * (mdp.kernels[layer] @ values).reshape(mdp.shape[1:])
        values = np.where(mdp.available[layer], q, -np.inf).max(axis=1)
    return mdp.initial @ values


@pytest.mark.parametrize("env", sorted({*catalog.list_options("env")} - {"file", "gym", "logs"}))
def test_every_environment_is_described(run_cli, env):
    document = yaml.safe_load(run_cli(f"bellmark describe env={env}").out)
    assert document["config"]["env"] == env
    component = ComponentRegistry(HydraAdapter()).load_environment(env)
    group = ParamGroup(component.params_type, "env.", env)
    model = component.module.build(group.build_params(document["config"]))
    if isinstance(model, Mdp):
        assert document["actions"] == model.action_count
        expected = compute_optimal_value(model, document["horizon"], document["gamma"])
        assert document["optimal_value"] == pytest.approx(expected, rel=1e-6)
    else:
        algo = "mnar_naive" if document["horizon"] else "fqe"
        rows = bellmark.run(algo=algo, env=env, episodes=20, seeds=1)
        assert document["truth"] == pytest.approx(rows.query("metric == 'truth'")["value"].item())


def test_annotated_tuple_and_list_parameters(run_cli, constant_estimator_path, replace_text):
    fields = [
        'scale: Annotated[float, "Step size."] = 1.0',
        "pair: tuple[int, float] = (1, 0.5)",
        '"""A count and a rate."""',
        "items: list[float] | None = None",
    ]
    replace_text(constant_estimator_path, 'name: str = "plain"', "\n    ".join(fields))
    replace_text(constant_estimator_path, "FAMILY =", "from typing import Annotated\nFAMILY =")
    command = "run algo=constant.py 'algo.pair=[2,0.25]'"
    config = yaml.safe_load(run_cli(f"{command} 'algo.items=[1,2]' --cfg job").out)["algo"]
    assert (config["scale"], config["pair"], config["items"]) == (1, [2, 0.25], [1, 2])
    help_text = run_cli(f"{command} --help").out
    assert "Step size; a finite number" in help_text
    assert "A count and a rate; a [list] of length 2" in help_text
    assert "each item a finite number" in run_cli(f"{command} 'algo.items=[a,b]'", code=1).err


def test_describe_gives_the_exact_value(run_cli):
    overrides = "env=garnet env.states=1 env.actions=1 env.successors=1"
    one_step_value, discounted_value = (
        yaml.safe_load(run_cli(f"bellmark describe {overrides} {key}").out)["optimal_value"]
        for key in ("env.horizon=1", "env.gamma=0.9")
    )
    assert discounted_value == pytest.approx(10 * one_step_value)


def test_a_config_dir_adds_presets_and_experiments(run_cli, working_directory):
    files = {
        "algo/bold.yaml": "defaults: [fedsarsa, _self_]\nalpha: 0.5\n",
        "experiment/own.yaml": "sweeps:\n  few: algo=bold agents=1,2 T=50\n",
    }
    for name, text in files.items():
        (working_directory / "mine" / name).parent.mkdir(parents=True)
        (working_directory / "mine" / name).write_text(text)
    run_cli("run -m experiment=own --config-dir mine out=a")
    runs = pd.read_csv("a/runs.csv")
    assert runs[["algo", "algo.alpha", "agents"]].to_numpy().tolist() == [
        ["bold", 0.5, 1],
        ["bold", 0.5, 2],
    ]
    assert (working_directory / "a/figures/own_few_mse.png").exists()


@pytest.mark.parametrize(
    ("group", "text", "message"),
    [
        ("experiment", "sweeps: {a: algo=fedsarsa agnets=4}", "nearest valid key is agents"),
        ("experiment", "sweeps:\n  a: algo=fedsarsa 'N=4", "No closing quotation"),
        ("algo", "alpha: [0.5", "own.yaml"),
        ("algo", "alpha: 0.5", "needs `defaults:"),
    ],
)
def test_an_invalid_config_is_rejected(run_cli, working_directory, group, text, message):
    (working_directory / group).mkdir()
    (working_directory / group / "own.yaml").write_text(text)
    assert message in run_cli(f"run {group}=own --config-dir .", code=1).err


@pytest.mark.parametrize("call", ["bellmark(['list'])", "run(['--help'])"])
def test_list_and_help_import_nothing_heavy(call):
    code = f"import sys; from bellmark.runner import cli; cli.{call}; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "bellmark.runner.config.catalog" in modules
    assert not {"numba", "pandas", "matplotlib", "numpy", "hydra", "pydantic"} & set(modules)


def test_plain_python_gives_the_compiled_rows(run_cli, spawn_cli):
    command = "run algo=fedsarsa env=garnet agents=2 T=60 seeds=2 figures=false"
    process = spawn_cli(f"{command} out=b debug=true")
    run_cli(f"{command} out=a")
    assert process.wait() == 0, process.stderr.read()
    pd.testing.assert_frame_equal(*(pd.read_csv(f"{out}/results.csv") for out in "ab"))


def test_the_table_distinguishes_a_narrow_interval_from_its_estimate(run_cli):
    rewards = [-1e6 + 0.001 * (episode % 7) for episode in range(200)]
    rows = [f"{episode},0,a,go,{reward},a" for episode, reward in enumerate(rewards)]
    Path("log.csv").write_text("\n".join(["episode,step,state,action,reward,next_state", *rows]))
    Path("target.csv").write_text("state,action,probability\na,go,1")
    result = run_cli("run algo=fqe env=logs env.path=log.csv env.policy=target.csv figures=false")
    assert "over 1 step," in result.err
    row = next(line for line in result.out.splitlines() if line.startswith("fqe "))
    estimate, low, high = (float(cell.replace(",", "")) for cell in row.split()[3:6])
    assert low < estimate < high
    assert estimate == pytest.approx(sum(rewards) / 200, abs=1e-5)


@pytest.mark.parametrize(("override", "seeds"), [("", [0]), ("algo.save_weights=true", [0, 1, 2])])
def test_a_simulated_study_writes_one_seeds_weights_by_default(run_cli, override, seeds):
    run_cli(f"run algo=qmmr episodes=50 seeds=3 figures=false out=a {override}")
    assert pd.read_csv("a/tables/weights.csv")["seed"].unique().tolist() == seeds
