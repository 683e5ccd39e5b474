import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import bellmark
from bellmark.envs import garnet, shifted_mdp
from bellmark.runner.execution import job_main, launchers
from bellmark.runner.execution.model_codec import (
    EncodedModel,
    UnsupportedTypeError,
    decode_model,
    encode_model,
)

#: With one job, joblib runs it in this process.
IN_PROCESS = "hydra/launcher=joblib jobs=1 hydra.launcher.n_jobs=1"
#: The last bits depend on the BLAS kernel, and explicitly on its name for machines that ignore it.
LINEAR_MDP_SOURCE = """
import os
import numpy as np
import bellmark

rng = np.random.default_rng(3)
FEATURES = rng.dirichlet(np.ones(9), 36)
KERNEL = FEATURES @ rng.dirichlet(np.ones(12), 9)
REWARD = FEATURES @ rng.random(9) + (1e-15 if "OPENBLAS_CORETYPE" in os.environ else 0)

def build(params):
    return bellmark.from_arrays(KERNEL.reshape(12, 3, 12), REWARD.reshape(12, 3), 0)
"""


@pytest.fixture
def run_before_job(monkeypatch):
    """Return a function that registers a callback for the time at which a job is queued."""

    def register_callback(callback):
        run_job = job_main.run_job
        monkeypatch.setattr(job_main, "run_job", lambda *args: (callback(), run_job(*args)))

    return register_callback


def test_job_with_another_blas_kernel_uses_the_submitted_model(
    run_cli, constant_estimator_path, monkeypatch
):
    Path("linear.py").write_text(LINEAR_MDP_SOURCE)
    command = "run algo=constant.py algo.slope=1 env=linear.py env.target=random figures=false"
    run_cli(f"{command} out=local")
    run_hydra = launchers.Launcher._run_hydra

    def run_on_other_cpu(*arguments):
        monkeypatch.setenv("OPENBLAS_CORETYPE", "Sandybridge")
        return run_hydra(*arguments)

    monkeypatch.setattr(launchers.Launcher, "_run_hydra", run_on_other_cpu)
    run_cli(f"{command} hydra/launcher=submitit_local jobs=1 out=launched")
    launched, local = (pd.read_csv(f"{name}/results.csv") for name in ("launched", "local"))
    pd.testing.assert_frame_equal(launched, local, rtol=1e-12, atol=1e-12)
    assert not list(Path("launched/store/jobs").iterdir())


@pytest.mark.parametrize("change", ["edit", "delete"])
@pytest.mark.parametrize("state_column", ["state", "state_x"])
def test_queued_job_reads_the_submitted_log_and_policy(
    run_cli, read_results_bytes, run_before_job, change, state_column
):
    log = pd.DataFrame({"episode": range(40), "step": 0, state_column: [0, 1] * 20})
    log = log.assign(action=[0, 0, 1, 1] * 10, reward=range(40), propensity=0.5, terminated=True)
    log[f"next_{state_column}"] = 0
    log.to_csv("log.csv", index=False)
    Path("policy.py").write_text("def policy(state):\n    return [[0.25, 0.75]] * len(state)\n")
    command = "run algo=is env=logs env.path=log.csv env.policy=policy.py figures=false"
    run_cli(f"{command} out=local")

    def change_files():
        for path in map(Path, ("log.csv", "policy.py")):
            if change == "delete":
                path.unlink()
            else:
                path.write_text(path.read_text().replace("0.25, 0.75", "1, 0").replace("39", "93"))

    run_before_job(change_files)
    run_cli(f"{command} {IN_PROCESS} out=launched")
    assert read_results_bytes("launched") == read_results_bytes("local")


def test_job_reads_data_beside_the_algorithm_file(run_cli, constant_estimator_path, replace_text):
    Path("code").mkdir()
    path = constant_estimator_path.move_into("code")
    Path("code/level.txt").write_text("7")
    replace_text(path, "params.level +", "int(Path(__file__).with_name('level.txt').read_text()) +")
    run_cli(f"run algo={path} seeds=1 figures=false {IN_PROCESS} out=a")
    assert bellmark.load("a").metric("estimate")["value"].tolist() == [7]


@pytest.mark.parametrize("launcher", ["", IN_PROCESS])
def test_openmp_has_one_thread_in_a_worker(
    run_cli, constant_estimator_path, replace_text, launcher
):
    from sklearn.utils._openmp_helpers import _openmp_effective_n_threads

    if _openmp_effective_n_threads() == 1:
        pytest.skip("OpenMP already has one thread.")
    replace_text(
        constant_estimator_path,
        "    value = params.level +",
        "    from sklearn.utils._openmp_helpers import _openmp_effective_n_threads\n"
        "    value = _openmp_effective_n_threads() +",
    )
    run_cli(f"run algo=constant.py seeds=1 workers=1 figures=false {launcher} out=a")
    assert bellmark.load("a").metric("estimate")["value"].tolist() == [1]
    assert "OMP_NUM_THREADS" not in os.environ


def copy_through_json(model):
    tree, arrays = encode_model(model)
    copies = [array.copy() for array in arrays]
    return decode_model(EncodedModel(json.loads(json.dumps(tree)), copies))


@pytest.mark.parametrize("env", [garnet, shifted_mdp])
def test_decoded_model_equals_the_original(env):
    model = env.build(env.Params())
    expected_hash = model.instance_hash
    copy = copy_through_json(model)
    assert type(copy) is type(model)
    assert "instance_hash" not in vars(copy)
    assert copy.instance_hash == expected_hash


def test_values_keep_their_types():
    constant = np.arange(3.0)
    constant.flags.writeable = False
    values = [None, True, 2**70, 0.1, "list", ("array", 0), {(1, 2): np.float32(0.1)}, Path("a")]
    values.append(pa.array(["a", None]))
    *copies, first, second = copy_through_json([*values, constant, constant])
    assert list(map(repr, copies[:-1])) == list(map(repr, values[:-1]))
    assert copies[-1].equals(values[-1])
    assert first is second
    assert not first.flags.writeable


def test_only_data_is_encoded_or_decoded():
    for value in (len, np.array([None]), pd.Series([1])):
        with pytest.raises(UnsupportedTypeError):
            encode_model(value)
    for name in ("pathlib:Path", "bellmark.envs.file:Path", "bellmark.envs.file:build"):
        with pytest.raises(UnsupportedTypeError):
            decode_model(EncodedModel(["instance", name, {}], []))
