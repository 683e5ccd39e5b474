"""The output of `--cfg job`, and each file in `configs/`, repeats its command."""

from pathlib import Path

import pytest
import yaml


@pytest.mark.parametrize(
    "command",
    [
        "algo=ucb_hoeffding K=50 algo.c1=1e-3",
        "algo=fedsarsa env=garnet N=2 T=60 env.eps_p=0.2 env.eps_r=${env.eps_p}",
        "algo=wis episodes=30 delta=0.1",
        "algo=rmax T=300 checkpoint_spacing=linear",
        "algo=q_learning T=50 seed=3",
    ],
)
def test_saved_config_gives_identical_results(run_cli, read_results_bytes, command):
    command = f"run {command} seeds=2 figures=false"
    Path("saved.yaml").write_text(run_cli(f"{command} --cfg job").out)
    run_cli(f"{command} out=a")
    run_cli("run --config-name saved out=b")
    assert read_results_bytes("a") == read_results_bytes("b")


def test_cfg_omits_unread_keys(run_cli):
    config = yaml.safe_load(run_cli("run algo=ucb_hoeffding env=chain --cfg job").out)
    assert "gamma" not in config["env"]
    assert "delta" not in config
    assert config["env"]["states"] == 5


def test_each_command_is_recorded_and_repeats(
    run_cli, write_config, read_results_bytes, constant_estimator_path
):
    write_config("algo/own", "module: constant.py", "level: 2")
    commands = [
        r"""run algo=constant.py "algo.name='a b, \${c} 007'" episodes=5""",
        "run -m algo=own,constant.py algo.slope=1,2 env.states=3,4 seed=0,50 --config-dir conf",
        "run -m algo=constant.py algo.slope=1,2 algo.level=${algo.slope} algo.name=a${algo.slope}",
    ]
    for index, command in enumerate(commands):
        run_cli(f"{command} seeds=2 figures=false out=a{index}")
        run_cli(f"run --config-name a{index}/configs/001.yaml figures=false out=b{index}")
        assert read_results_bytes(f"a{index}") == read_results_bytes(f"b{index}")
    run_cli("run algo=constant.py figures=false out=a0")
    first_line = Path("a0/configs/002.yaml").read_text().splitlines()[0]
    assert first_line == "# Command: run algo=constant.py figures=false out=a0"
