import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pandas as pd
import pytest

pytestmark = pytest.mark.slurm

#: Each task takes both of the node's CPUs, so the others are queued.
SLURM = (
    "hydra/launcher=submitit_slurm hydra.launcher.timeout_min=10 hydra.launcher.cpus_per_task=2 "
    "workers=1"
)
LONG_RUN = "run algo=fedsarsa env=garnet agents=1 T=1e8 seeds=2 figures=false"
SLURM_CONF = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
AuthInfo=socket={directory}/munge.sock,cred_expire=5
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/ctld.pid
SlurmdPidFile={directory}/d.pid
SlurmctldLogFile={directory}/ctld.log
SlurmdLogFile={directory}/d.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=1
SchedulerParameters=sched_interval=1,batch_sched_delay=0
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=4000
PartitionName=debug Nodes=ALL Default=YES State=UP
"""


@pytest.fixture
def slurm(monkeypatch, wait_until):
    """A one-node cluster that listens on loopback only, and has no accounting."""
    assert shutil.which("slurmctld"), "Install slurm-wlm and munge."
    directory = Path(tempfile.mkdtemp(prefix="slurm"))
    directory.chmod(0o755)  # munged requires a world-accessible socket directory.
    for name in ("state", "spool"):
        (directory / name).mkdir()
    (directory / "slurm.conf").write_text(SLURM_CONF.format(directory=directory))
    monkeypatch.setenv("SLURM_CONF", str(directory / "slurm.conf"))
    subprocess.run(["mungekey", "-c", "-k", directory / "munge.key"], check=True)
    files = [f"--{kind}-file={directory}/munge.{kind}" for kind in ("key", "pid", "seed")]
    daemons = [subprocess.Popen(["munged", "-F", "-S", directory / "munge.sock", *files])]
    try:
        wait_until((directory / "munge.sock").exists)
        daemons += map(subprocess.Popen, (["slurmctld", "-D"], ["slurmd", "-D", "-N", "localhost"]))
        wait_until(lambda: subprocess.getoutput("sinfo -h -o %t") == "idle")
        yield
    finally:
        subprocess.run(["scancel", "--me", "--full", "--signal=KILL"])
        for daemon in reversed(daemons):
            daemon.terminate()
            daemon.wait()
        shutil.rmtree(directory)


def list_tasks(state):
    return subprocess.getoutput(f"squeue -h -r -t {state} -o %i").split()


def has_progress(directory):
    paths = Path(directory, "store/jobs").glob("*.progress")
    return any(float(path.read_text() or 0) > 0.05 for path in paths)


def list_snapshots(directory):
    return list(Path(directory, "store/states").glob("*.npz"))


def test_queued_tasks_run_after_one_is_killed(
    slurm, run_cli, spawn_cli, wait_until, constant_estimator_path, replace_text, read_results_bytes
):
    replace_text(
        constant_estimator_path,
        "    value =",
        "    while Path('blocked').exists():\n"
        "        Path('started').touch()\n"
        "        __import__('time').sleep(0.05)\n"
        "    value =",
    )
    sweep = "run algo=constant.py algo.slope=1 episodes=1e4 seeds=60 figures=false"
    run_cli(f"{sweep} workers=1 out=local")
    Path("blocked").mkdir()
    process = spawn_cli(f"{sweep} {SLURM} jobs=3 out=cluster")
    wait_until(Path("started").exists)
    assert len(list_tasks("pending")) == 2
    (task,) = list_tasks("running")
    subprocess.run(["scancel", "--signal=KILL", task], check=True)
    wait_until(lambda: task not in list_tasks("running,completing"))
    Path("blocked").rmdir()
    errors = process.communicate()[1]
    assert process.returncode == 1
    assert "1 of 3 jobs ended early" in errors
    assert "Traceback" not in errors
    assert pd.read_csv("cluster/runs.csv")["seeds_done"].item() == 40
    run_cli(f"{sweep} workers=1 out=cluster")
    assert read_results_bytes("cluster") == read_results_bytes("local")


def test_requeued_task_resumes(slurm, run_cli, spawn_cli, wait_until, read_results_bytes):
    process = spawn_cli(f"{LONG_RUN} {SLURM} jobs=2 out=cluster")
    wait_until(lambda: has_progress("cluster"))
    assert list_tasks("pending")
    assert not list_snapshots("cluster")
    (task,) = list_tasks("running")
    subprocess.run(["scontrol", "requeue", task], check=True)  # Sends SIGTERM, then SIGKILL.
    wait_until(lambda: task in list_tasks("pending"))
    assert list_snapshots("cluster")
    assert process.wait() == 0, process.stderr.read()
    run_cli(f"{LONG_RUN} out=local")
    assert read_results_bytes("cluster") == read_results_bytes("local")


@pytest.mark.parametrize("max_num_timeout", [0, 1])
def test_timeout_signal_saves_the_state(
    slurm, run_cli, spawn_cli, wait_until, read_results_bytes, max_num_timeout
):
    process = spawn_cli(
        f"{LONG_RUN} {SLURM} hydra.launcher.max_num_timeout={max_num_timeout} jobs=2 out=cluster"
    )
    wait_until(lambda: has_progress("cluster"))
    assert list_tasks("pending")
    assert not list_snapshots("cluster")
    (task,) = list_tasks("running")
    subprocess.run(["scancel", "--signal=USR2", task], check=True)
    wait_until(lambda: task not in list_tasks("running"))
    assert list_snapshots("cluster")
    errors = process.communicate()[1]
    assert "Traceback" not in errors
    assert pd.read_csv("cluster/runs.csv")["seeds_done"].item() == 1 + max_num_timeout
    if max_num_timeout:
        assert process.returncode == 0
    else:
        assert process.returncode == 1
        assert "timed-out" in errors
        run_cli(f"{LONG_RUN} out=cluster")
    run_cli(f"{LONG_RUN} out=local")
    assert read_results_bytes("cluster") == read_results_bytes("local")


def test_unknown_partition_is_one_error(slurm, spawn_cli):
    process = spawn_cli(f"{LONG_RUN} {SLURM} hydra.launcher.partition=absent out=a")
    errors = process.communicate()[1]
    assert process.returncode == 1
    assert "invalid partition specified: absent" in errors
    assert len([line for line in errors.splitlines() if not line.startswith("sbatch:")]) == 1


def test_ctrl_c_stops_the_jobs(slurm, spawn_cli, wait_until):
    process = spawn_cli(f"run algo=fedsarsa T=1e12 seeds=3 {SLURM} jobs=3 out=a")
    jobs = Path("a/store/jobs")
    wait_until(lambda: any(float(path.read_text() or 0) > 1 for path in jobs.glob("*.progress")))
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    wait_until(lambda: not subprocess.getoutput("squeue -h"))
    assert any(Path("a/store/states").glob("*.npz"))
