"""What a run prints about disjoint intervals and infinite bounds."""

from pathlib import Path


def write_log(rewards):
    """Write two-step episodes that pay `rewards`, and return the keys that read them."""
    rows = [f"{index // 2},{index % 2},s,a,{reward},s" for index, reward in enumerate(rewards)]
    Path("log.csv").write_text("\n".join(["episode,step,state,action,reward,next_state", *rows]))
    Path("target.csv").write_text("state,action,probability\ns,a,1\n")
    return "env=logs env.path=log.csv env.policy=target.csv out=a figures=false"


def test_disjoint_intervals_on_one_log_are_reported(run_cli):
    keys = write_log([0, 1] * 200)
    outcome = run_cli(f"run -m algo=fqe,drl env.horizon=1,2 {keys}")
    assert "disjoint" not in outcome.out
    outcome = run_cli(f"run -m algo=fqe algo.pool=false,true env.horizon=2 env.gamma=0.1 {keys}")
    assert outcome.out.count("are disjoint") == 1


def test_an_infinite_bound_is_printed_as_infinite(run_cli):
    keys = write_log([0, 1, 1, 0, "", ""] * 100)
    outcome = run_cli(f"run algo=prox_fqe {keys} 'env.reward_range=[0,null]'")
    assert " inf" in outcome.out and "-inf" not in outcome.out and "diverged" not in outcome.out
