import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.install
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_ignores_user_modules_with_the_same_names(working_directory, source):
    def run_command(*command, cwd=working_directory):
        process = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run_command("git", "clone", ROOT, "clone")
        run_command(sys.executable, "-m", "build", "--outdir", "dist", "clone")
        (package,) = (working_directory / "dist").glob("*.whl")
    run_command(sys.executable, "-m", "venv", "venv")
    run_command("venv/bin/pip", "install", "--quiet", package)
    project = working_directory / "project"
    (project / "algorithms").mkdir(parents=True)
    for name in ("envs.py", "runner.py", "conf.py", "algorithms/__init__.py"):
        (project / name).write_text("raise SystemExit('a module of the user was imported')")
    output = run_command(
        working_directory / "venv/bin/run", "algo=fedsarsa", "agents=40", cwd=project
    )
    assert (project / output.split()[-1]).read_bytes().startswith(b"\x89PNG")
    run_command(working_directory / "venv/bin/bellmark", "new", "episodic", "mine.py", cwd=project)
    assert "mine.py" in run_command(
        working_directory / "venv/bin/run", "algo=mine.py", "K=100", cwd=project
    )
