import contextlib
import gzip
import io
import resource
import zipfile

import numpy as np
import pytest

from bellmark.envs import file
from bellmark.envs.support import memory, memory_sources
from bellmark.envs.support.errors import InputError

HEADER = "state,action,next_state,probability,reward\n"
ROW = "x,go,x,1,0\n"
GIB = 2**30


@pytest.fixture
def mock_proc(tmp_path, monkeypatch):
    """An empty replacement for /proc/self, with no Slurm variables and no cached limit."""
    monkeypatch.setattr(memory_sources, "_PROC_DIRECTORY", tmp_path)
    for variable in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE", "CPUS_PER_TASK"):
        monkeypatch.delenv(f"SLURM_{variable}", raising=False)
    memory.get_tightest_limit.cache_clear()
    yield tmp_path
    memory.get_tightest_limit.cache_clear()


def set_ulimit():
    resource.setrlimit(resource.RLIMIT_AS, (4_000_000 * 1024,) * 2)


def write_declared_shape(path, shape, name="P"):
    """An archive in which array `name` has a header and no data."""
    header = io.BytesIO()
    fields = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    arrays = {"P": [[[1.0]]], "R": [[0.0]]}
    np.savez(path, **{key: array for key, array in arrays.items() if key != name})
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(f"{name}.npy", header.getvalue())


@pytest.mark.parametrize(
    ("membership", "root", "file_system", "files"),
    [
        ("0::/job/step", "/", "cgroup2", {"job/step/memory.max": "max", "job/memory.max": GIB}),
        ("0::/", "/", "cgroup2", {"memory.max": GIB}),
        ("4:cpu,memory:/job", "/", "cgroup", {"job/memory.limit_in_bytes": GIB}),
        ("4:memory:/docker/a", "/docker/a", "cgroup", {"memory.limit_in_bytes": GIB}),
    ],
)
def test_a_cgroup_limit_applies(mock_proc, run_cli, membership, root, file_system, files):
    mount_point = mock_proc / "mount"
    (mock_proc / "cgroup").write_text(f"7:pids:/elsewhere\n{membership}\n")
    (mock_proc / "mountinfo").write_text(
        f"1 0 0:1 / / rw - ext4 /dev/a rw\n2 1 0:2 {root} {mount_point} rw - {file_system} x rw\n"
    )
    for name, value in files.items():
        (mount_point / name).parent.mkdir(parents=True, exist_ok=True)
        (mount_point / name).write_text(f"{value}\n")
    assert memory.get_memory_limit() == (GIB - 300e6) / 2
    assert "cgroup" in run_cli("run algo=ucb_hoeffding env.states=3000", 1).err


@pytest.mark.parametrize(
    "variables", [{"MEM_PER_NODE": "1024"}, {"MEM_PER_CPU": "256", "CPUS_ON_NODE": "4"}]
)
def test_a_slurm_limit_applies(mock_proc, run_cli, monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert memory.get_memory_limit() == (GIB - 300e6) / 2
    assert "SLURM_MEM_PER" in run_cli("run algo=ucb_hoeffding env.states=3000", 1).err


def test_slurms_zero_means_the_whole_node(mock_proc, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "0")
    assert "Slurm" not in memory.get_tightest_limit().source


def test_ulimit_rejects_a_large_model_and_admits_a_default_run(spawn_cli):
    process = spawn_cli("run algo=ucb_hoeffding env.states=3000", preexec_fn=set_ulimit)
    assert "ulimit -v, 4.1 GB" in process.communicate()[1]
    assert process.returncode == 1
    process = spawn_cli("run algo=ucb_hoeffding", preexec_fn=set_ulimit)
    error_output = process.communicate()[1]
    assert process.returncode == 0, error_output


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("P", (100000, 2, 100000), r"P of shape \(100000, 2, 100000\) needs about 320.0 GB"),
        ("features", (10**200, 10**200), "features of shape .* needs about"),
        ("R", (100, 2), r"not a whole .npz archive \(R declares shape"),
        ("R", (-1, 2), r"not a whole .npz archive \(R declares shape"),
    ],
)
def test_an_array_header_is_checked_before_loading(tmp_path, name, shape, message):
    write_declared_shape(tmp_path / "m.npz", shape, name)
    with pytest.raises(InputError, match=message):
        file.build(file.Params(tmp_path / "m.npz"))


def test_every_corrupt_byte_of_an_archive_is_an_input_error_or_harmless(tmp_path):
    path = tmp_path / "m.npz"
    np.savez_compressed(path, P=[[[1.0]]], R=[[2.0]])
    content = path.read_bytes()
    for offset, byte in enumerate(content):
        path.write_bytes(content[:offset] + bytes([byte ^ 0x0F]) + content[offset + 1 :])
        with contextlib.suppress(InputError):
            assert file.build(file.Params(path)).reward.item() == 2


@pytest.mark.parametrize(
    ("line", "count", "budget", "message"),
    [
        ("\n", 200_000_000, 1e9, "needs about"),
        ("\n", 200_000_000, 1e12, "1,100,000 empty rows"),
        ("#\n", 200_000_000, 1e12, "rows are comments or blank"),
        (ROW, 200_000_000, 1e9, r"Reading about [\d,]{11} rows"),
        ("x" * 1000 + ROW, 1_000_000, 1e8, "shorter labels"),
    ],
    ids=["empty lines", "empty lines that fit", "comments", "rows", "long labels"],
)
def test_decompression_is_bounded(tmp_path, monkeypatch, line, count, budget, message):
    monkeypatch.setattr(memory, "get_memory_limit", lambda: budget)
    member = gzip.compress(line.encode() * (count // 1000))
    (tmp_path / "m.csv.gz").write_bytes(gzip.compress((HEADER + ROW).encode()) + member * 1000)
    with pytest.raises(InputError, match=message):
        file.build(file.Params(tmp_path / "m.csv.gz"))


def test_empty_lines_under_a_wide_header_are_rejected_before_parsing(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 1e9)
    (tmp_path / "m.csv").write_text("note," * 300 + HEADER + "\n" * 1_000_000)
    with pytest.raises(InputError, match=r"into 305 columns needs about 2\.4 GB"):
        file.build(file.Params(tmp_path / "m.csv"))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("x,stay,x,1,{text}", "is not a number"),
        ("x,stay,x,1,{digits}x", "is not a number"),
        ("x,stay,{text},1,0", "has no available action"),
        ("{text},{text},x,0.5,0", "sum to 0.5"),
    ],
)
def test_a_long_cell_gives_a_short_message(tmp_path, row, cause):
    row = row.format(text="z" * 10**6, digits="1" * 10**6)
    (tmp_path / "m.csv").write_text(f"{HEADER}{ROW}{row}\n")
    with pytest.raises(InputError, match=f"row 3: .*{cause}") as raised:
        file.build(file.Params(tmp_path / "m.csv"))
    assert len(str(raised.value)) < 400 + len(str(tmp_path))


def test_any_input_error_is_bounded():
    message = str(InputError(f"key={'z' * 10**6} is invalid: set it to 1."))
    assert len(message) <= 1500
    assert message.startswith("key=zzz")
    assert message.endswith("is invalid: set it to 1.")
