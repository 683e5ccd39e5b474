from pathlib import Path

import pytest

OPTIONS = "seeds=1 figures=false"
#: family: (budget, text of the template, a replacement that indexes out of bounds)
OUT_OF_BOUNDS_EDITS = {
    "episodic": (
        "K=50 env.states=30",
        "value[step + 1, next_state]",
        "value[step + 2, next_state]",
    ),
    "pac": ("T=100", "learner.table.value[next_state]", "learner.target_sum[0, next_state + 1000]"),
    # In these two, the index is out of bounds inside one of Bellmark's helpers.
    "traces": (
        "T=100",
        "best_value(table, transition.next_state)",
        "uniform(transition.streams, 9)",
    ),
    "federated": ("T=100", "mean_change(theta, coordinate,", "mean_change(theta, coordinate + 99,"),
}


def find_location(path, text):
    return (
        f"{Path(path).resolve()}, line {Path(path).read_text().partition(text)[0].count('\n') + 1}"
    )


@pytest.mark.parametrize("family", OUT_OF_BOUNDS_EDITS)
def test_an_index_out_of_bounds_fails_at_the_users_line(run_cli, replace_text, family):
    budget, valid, invalid = OUT_OF_BOUNDS_EDITS[family]
    run_cli(f"bellmark new {family} mine.py")
    replace_text("mine.py", valid, invalid)
    replace_text("mine.py", "FAMILY =", "from bellmark.envs.streams import uniform\nFAMILY =")
    error = run_cli(f"run algo=mine.py {budget} {OPTIONS}", code=1).err
    assert f"{find_location('mine.py', invalid)}: IndexError" in error


def test_swapped_indices_fail_under_a_launcher(run_cli, spawn_cli, replace_text):
    run_cli("bellmark new episodic mine.py")
    replace_text("mine.py", "visits[step, state, action] + 1", "visits[step, action, state] + 1")
    process = spawn_cli(f"run algo=mine.py K=1000 {OPTIONS} hydra/launcher=joblib jobs=1")
    location = find_location("mine.py", "visits[step, action, state]")
    assert f"{location}: IndexError" in process.communicate()[1]
    assert process.returncode == 1


def test_a_numba_helper_of_a_bonus_is_checked_unless_checks_are_off(run_cli, working_directory):
    # The view ends before the index but the memory does not, so the unchecked read is defined.
    (working_directory / "widths.py").write_text(
        "import numba\nimport numpy as np\n\nWIDTHS = np.ones(100)\n\n"
        "@numba.njit(cache=True)\ndef get_width(step):\n    return WIDTHS[:2][step]\n"
    )
    (working_directory / "mine.py").write_text(
        "import widths\nfrom bellmark.algorithms.episodic import ucb_hoeffding\n"
        "from bellmark.envs.compiling import inline\n\nFAMILY = 'episodic'\n"
        "Params, start = ucb_hoeffding.Params, ucb_hoeffding.start\n\n"
        "@inline\ndef bonus(constants, step, visits):\n    return widths.get_width(step) / visits\n"
        "\nupdate = ucb_hoeffding.update_with(bonus)\n"
    )
    command = f"run algo=mine.py K=50 env.horizon=5 {OPTIONS}"
    assert f"{find_location('widths.py', '[step]')}: IndexError" in run_cli(command, code=1).err
    run_cli(f"{command} bounds_check=false")


def test_bounds_check_changes_no_row(run_cli, read_results_bytes):
    run_cli("bellmark new episodic mine.py")
    command = "run algo=mine.py K=1000 seeds=3 figures=false"
    run_cli(f"{command} out=checked")
    run_cli(f"{command} out=unchecked bounds_check=false")
    assert read_results_bytes("checked") == read_results_bytes("unchecked")
    assert "3 of 3 seeds are already" in run_cli(f"{command} out=checked bounds_check=false").err
