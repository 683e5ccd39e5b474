from pathlib import Path

import bellmark

RUN = "run algo=gated_q seeds=5 checkpoints=1 figures=false"


def get_mean_score(directory):
    return bellmark.load(directory).final("score")["value"].mean()


def test_a_large_step_size_gives_a_warning_whose_fix_works(run_cli):
    assert "likely cause is the step size" in run_cli(f"{RUN} env=baird out=a").out
    assert get_mean_score("a") < -10
    assert "The score" not in run_cli(f"{RUN} env=baird algo.alpha=0.003 algo.lam=0 out=b").out
    assert get_mean_score("b") > 0


def test_a_biased_fixed_point_gives_a_warning(run_cli):
    # Q* is (1.9, -8.1) at γ = 0.9. At λ = 1 the uniform policy's values are learned: about -45.
    Path("cliff.csv").write_text(
        "state,action,next_state,probability,reward\n0,walk,0,1,0.19\n0,fall,0,1,-9.81\n"
    )
    keys = "env=file env.path=cliff.csv env.gamma=0.9 algo.lam=1 algo.gate=1 algo.alpha=0.01"
    assert "The cause is bias" in run_cli(f"{RUN} {keys} steps=5000 out=a").out


def test_without_a_fixed_point_the_warning_gives_both_causes(run_cli):
    assert "Either the step size" in run_cli(f"{RUN} env=baird exploration=0.5 out=a").out


def test_a_transient_negative_score_gives_no_warning(run_cli):
    assert "The score" not in run_cli("run algo=gated_q checkpoints=1 figures=false out=a").out
    assert bellmark.load("a").final("score")["value"].min() < 0
