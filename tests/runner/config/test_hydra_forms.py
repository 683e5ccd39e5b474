"""What a Hydra user writes works as Hydra documents, or gives an error that names the cause."""

from pathlib import Path

import hydra
import pandas as pd
import pytest
from hydra.core.global_hydra import GlobalHydra

import bellmark
from bellmark.envs.support.errors import InputError
from bellmark.runner import cli
from bellmark.runner.config import overrides
from bellmark.runner.config.hydra_adapter import _VERSION_ARGUMENTS
from bellmark.runner.reporting.artifacts import ArtifactWriter

GLOBAL = "# @package _global_"
FEDSARSA = "defaults: [fedsarsa, _self_]"
SMALL_RUN = "episodes=20 seeds=2 figures=false"


@pytest.mark.parametrize("header", ["", GLOBAL])
def test_top_level_keys_of_an_experiment_apply(write_config, list_values, header):
    write_config("experiment/own", header, "seeds: 3", "K: 70", "sweeps: {a: algo=amb}")
    assert list_values("experiment=own", "seeds", "episodes") == [(3, 70)]


def test_a_global_preset_sets_any_key(write_config, list_values):
    defaults = "defaults: [/algo/fedsarsa, override /env: chain, _self_]"
    write_config("algo/own", GLOBAL, defaults, "agents: 7", "algo: {alpha: 0.5}")
    assert list_values("algo=own", "env", "agents", "algo.alpha") == [("chain", 7, 0.5)]


def test_a_preset_of_a_python_file_has_its_family_defaults(
    write_config, list_values, constant_estimator_path
):
    write_config("algo/own", "module: constant.py", "level: 2")
    assert list_values("algo=own", "env", "algo.level", "seeds") == [("garnet", 2, 20)]


def test_a_python_file_replaces_the_algorithm_of_an_experiment(
    write_config, list_values, constant_estimator_path
):
    write_config("experiment/own", GLOBAL, "defaults: [override /algo: amb, override /env: chain]")
    values = list_values("experiment=own algo=constant.py", "algo", "env", "seeds")
    assert values == [("constant.py", "chain", 20)]


def test_a_launcher_named_in_yaml_is_used(write_config, build_request):
    defaults = "defaults: [override /hydra/launcher: joblib]"
    write_config("experiment/own", GLOBAL, defaults, "hydra: {launcher: {n_jobs: 1}}", "jobs: 3")
    request = build_request("experiment=own algo=amb")
    launcher = request.hydra.compose(request.hydra_overrides).hydra.launcher
    assert ("Joblib" in launcher["_target_"], launcher.n_jobs, request.options.jobs) == (True, 1, 3)
    request = build_request("experiment=own algo=amb hydra/launcher=basic")
    assert request.hydra_overrides == ["hydra/launcher=basic"]


def test_sweeper_params_sweep(write_config, list_values):
    write_config(
        "experiment/own",
        GLOBAL,
        "defaults: [override /algo: fedtd, override /env: garnet]",
        "steps: 1000",
        "hydra: {sweeper: {params: {agents: '1,4', +env.states: 5}}}",
    )
    keys = ("algo", "env", "steps", "env.states", "agents")
    expected = [("fedtd", "garnet", 1000, 5, agents) for agents in (1, 4)]
    assert list_values("experiment=own", *keys) == expected
    assert list_values("experiment=own agents=2", "agents") == [(2,)]


@pytest.mark.parametrize("suffix", [".agents=1,4", ".agents='1,4'", "={agents:'1,4'}"])
def test_sweeper_params_on_the_command_line(list_values, suffix):
    assert list_values(f'algo=fedtd "+hydra.sweeper.params{suffix}"', "agents") == [(1,), (4,)]


def test_several_experiments_run_together(write_config, run_cli):
    for name, algo in (("a", "is"), ("b", "wis")):
        write_config(f"experiment/{name}", f"sweeps: {{only: algo={algo}}}")
    run_cli(f"run -m experiment=a,b --config-dir conf {SMALL_RUN} out=both")
    assert sorted(pd.read_csv("both/runs.csv")["algo"]) == ["is", "wis"]


def test_a_group_of_the_user_is_swept(write_config, list_values):
    for name, steps in (("short", 10), ("long", 99)):
        write_config(f"budget/{name}", GLOBAL, f"steps: {steps}")
    assert list_values("algo=fedtd +budget=short,long", "steps") == [(10,), (99,)]


def test_glob_includes_presets(write_config, list_values):
    write_config("algo/fedtd_own", "defaults: [fedtd, _self_]", "alpha: 0.5")
    assert list_values("algo=glob(fedtd*)", "algo") == [("fedtd",), ("fedtd_own",)]


@pytest.mark.parametrize(
    ("command", "key", "expected"),
    [
        ("N=2,3 K=${N}", "local_steps", [2, 3]),
        ("K=2,3 N=${K}", "agents", [2, 3]),
        ("agents=${oc.env:AGENT_COUNT}", "agents", [6]),
        ("agents=2,3 T=${agents}000", "steps", [2000, 3000]),
        ("+scale=2,5 agents=${scale}", "agents", [2, 5]),
        ("algo=tied env.eps_p=0.1,0.2", "algo.alpha", [0.1, 0.2]),
        ("algo=tied env.eps_p=0.3", "algo.radius", [0.3]),
        ("algo=tied algo.alpha=0.4 ~algo.radius", "algo.radius", [None]),
        ("algo=tied ~algo.alpha", "algo.alpha", [0.01]),
        ("~seeds ~agents", "agents", [10]),
        ("agents=1 N=2 agents=3", "agents", [3]),
    ],
)
def test_override_forms(write_config, list_values, monkeypatch, command, key, expected):
    monkeypatch.setenv("AGENT_COUNT", "6")
    write_config("algo/tied", FEDSARSA, "alpha: ${env.eps_p}", "radius: ${.alpha}")
    assert list_values(f"algo=fedsarsa {command}", key) == [(value,) for value in expected]


def test_out_interpolates_the_run(build_request):
    request = build_request("algo=fedtd N=3 out=runs/${algo.name}_${agents}_${env.states}")
    assert request.options.out == "runs/fedtd_3_100"


def test_nested_keys_merge_into_a_mapping(write_config, list_values):
    write_config("env/lake", "defaults: [gym, _self_]", "kwargs: {map_name: 8x8}")
    values = list_values("algo=rmax env=lake env.kwargs.is_slippery=true,false", "env.kwargs")
    assert values == [({"map_name": "8x8", "is_slippery": flag},) for flag in (True, False)]
    assert list_values("algo=rmax env=lake ~env.kwargs.map_name", "env.kwargs") == [({},)]


def test_the_label_of_a_preset_is_kept_with_the_results(write_config, run_cli):
    write_config("algo/own", "defaults: [wis, _self_]", "label: Own WIS")
    write_config("algo/plain", "defaults: [wis, _self_]")
    run_cli(f"run -m algo=own,plain,is --config-dir conf {SMALL_RUN} out=a")
    assert ArtifactWriter(Path("a")).appearance.labels == {"own": "Own WIS"}


@pytest.mark.parametrize(
    "defaults",
    [
        "defaults: [config, override algo: fedtd, override env: garnet, _self_]",
        "defaults: [_self_, algo: fedtd, env: garnet]",
        "algo: fedtd\nenv: {name: garnet}",
    ],
)
def test_a_primary_config_selects_groups_and_values(write_config, list_values, defaults):
    write_config("study", defaults, "agents: 3")
    values = list_values("T=5", "algo", "env", "agents", "steps", config_name="study")
    assert values == [("fedtd", "garnet", 3, 5)]


def test_a_primary_config_has_an_optional_group(write_config, list_values):
    write_config("main", "defaults: [algo: wis, optional env: chain]")
    assert list_values("", "algo", "env", config_name="main") == [("wis", "chain")]
    write_config("absent", "defaults: [algo: wis, optional env: absent]")
    assert list_values("", "algo", "env", config_name="absent") == [("wis", "garnet")]


def test_config_path_replaces_the_primary_config(write_config, run_cli):
    write_config("config", "defaults: [algo: own]", "agents: 3")
    write_config("algo/own", FEDSARSA, "alpha: 0.5")
    assert run_cli("run --config-path conf --cfg job -p algo.alpha").out == "0.5\n"


@pytest.mark.parametrize(
    ("name", "lines", "command", "message"),
    [
        ("algo/amb", ["c1: 1"], "algo=amb", "name of the built-in algo=amb"),
        ("experiment/regret", ["seeds: 1"], "experiment=regret", "Rename it"),
        ("algo/own", [FEDSARSA, 'alpha: "0.25"'], "algo=own", "remove the quotes"),
        ("algo/own", [FEDSARSA, "alpah: 1"], "algo=own", "nearest valid key is algo.alpha"),
        ("algo/own", [FEDSARSA, "w: 1"], "algo=own", "algo.w would have no effect"),
        ("algo/own", [FEDSARSA], "algo=own xyzzy=1", "No key is similar"),
        ("algo/own", ["defaults: [_self_, fedtd]", "alpha: 0.5"], "algo=own", "`_self_` last"),
        ("algo/own", [GLOBAL, FEDSARSA], "algo=own", "/algo/fedsarsa"),
        ("algo/own", [FEDSARSA], "algo=own N=1,2 out=${N}", "not swept"),
        ("experiment/own", ["beta: 1"], "experiment=own algo=amb", "beta is not a key"),
        ("algo/own", [FEDSARSA], "algo=own 'N=${a b}'", "agents has an invalid interpolation"),
        ("experiment/own", [GLOBAL, "hydra:"], "experiment=own", "`hydra:` with no entries"),
        ("experiment/own", [GLOBAL, "algo:"], "experiment=own", "`algo:` with no entries"),
        ("experiment/own", ["algo: amb"], "experiment=own", "override /algo: amb"),
        ("experiment/own", ["sweeps: {a: {algo: amb}}"], "experiment=own", "must be a string"),
        ("experiment/own", ["sweeps: {a: algo=amb out=x}"], "experiment=own", "sweeps share it"),
        (
            "experiment/own",
            ["sweeps: {a: algo=amb hydra/launcher=joblib}"],
            "experiment=own",
            "share one launcher",
        ),
        (
            "experiment/own",
            ["defaults: [override /hydra/launcher: joblib]"],
            "experiment=own algo=amb",
            GLOBAL,
        ),
        (
            "algo/own",
            [GLOBAL, "defaults: [/algo/amb, _self_]", "workers: 1"],
            "algo=amb,own",
            "set it on the command line",
        ),
    ],
)
def test_an_error_names_its_cause(write_config, list_values, name, lines, command, message):
    write_config(name, *lines)
    with pytest.raises(InputError, match=message):
        list_values(command)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("range(0.1,0.4,0.1)", [0.1, 0.2, 0.3]),
        ("range(0,0.9,0.3)", [0, 0.3, 0.6]),
        ("sort(range(1.3,0,-0.5))", [0.3, 0.8, 1.3]),
        ("sort(range(1,9,3),reverse=true)", [7, 4, 1]),
        ("range(3)", [0, 1, 2]),
        ("int(range(1.0,3))", [1, 2]),
    ],
)
def test_a_range_excludes_its_end_in_every_hydra_version(text, expected):
    assert overrides.parse_overrides([f"key={text}"]).axes == {"key": expected}


@pytest.mark.parametrize("program", [cli.run, cli.bellmark])
def test_version(program, capsys):
    with pytest.raises(SystemExit, match="0"):
        program(["--version"])
    assert capsys.readouterr().out.startswith("Bellmark 0.")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("run algo=fedsa", ["algo=fedsarsa"]),
        ("run algo=fedsarsa algo.alp", ["algo.alpha="]),
        ("run --config-dir conf algo=ow", ["algo=own"]),
    ],
)
def test_shell_completion(write_config, run_cli, monkeypatch, line, expected):
    write_config("algo/own", FEDSARSA)
    monkeypatch.setenv("COMP_LINE", line)
    assert run_cli("run -sc query=bash").out.split() == expected


def test_a_launcher_runs_inside_a_hydra_application(working_directory, monkeypatch):
    row_counts = []

    def run_task(config):
        instance = GlobalHydra.instance().hydra
        launcher = ("hydra/launcher=joblib", "hydra.launcher.n_jobs=1", "jobs=1")
        row_counts.append(len(bellmark.run(*launcher, algo="is", episodes=20, seeds=2)))
        assert GlobalHydra.instance().hydra is instance
        assert hydra.compose(overrides=["+a=1"]).a == 1

    arguments = ["hydra/job_logging=none", "hydra/hydra_logging=none"]
    monkeypatch.setattr("sys.argv", ["app", *arguments])
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    hydra.main(str(working_directory), **_VERSION_ARGUMENTS)(run_task)()
    assert row_counts == [len(bellmark.run(algo="is", episodes=20, seeds=2))]
