"""Runs what the manual shows: `$ ` lines of console blocks, and Python blocks.

A Python block whose first line is a comment naming a file is written to that file instead. In other
blocks, the comments `name = ...  # 0.5` and `# expression is [0.5, 1.0]` are checked.
"""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(console|python)\n(.*?)^```", re.M | re.S)
STATED_VALUE = re.compile(r"^(?:(\w+) = )?.*# (?:(\S+) is )?(\[?-?\d[-\d., ]*\]?)$", re.M)


def assert_stated_values(code, namespace):
    """Check each value that a comment in `code` states, to the decimals that it displays."""
    for variable, expression, stated in STATED_VALUE.findall(code):
        numbers = stated.strip("[]").split(",")
        values = np.ravel(eval(expression or variable, namespace))
        for value, number in zip(values, numbers, strict=True):
            decimal_count = len(number.partition(".")[2])
            assert f"{value:.{decimal_count}f}" == number.strip(), expression or variable


def get_page_id(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=get_page_id)
def test_page_blocks_run_and_match_stated_values(page, working_directory, run_cli, spawn_cli):
    shutil.copytree(ROOT / "examples", working_directory / "examples")
    namespace = {}
    for kind, text in BLOCK.findall(page.read_text()):
        if kind == "console":
            for command in re.findall(r"^\$ (.+)", text.replace("\\\n", " "), re.M):
                if "bellmark check" in command or "debug=true" in command:
                    process = spawn_cli(command)  # These set up the compiler before importing it.
                    assert process.wait() == 0, process.communicate()
                else:
                    assert "Left out" not in run_cli(command).err
        elif file := re.match(r"# (\S+\.py)\n", text):
            (working_directory / file[1]).write_text(text)
        else:
            exec(text, namespace)
            assert_stated_values(text, namespace)


@pytest.mark.parametrize("code", ["x = f()  # 0.124", "q = f()  # q[0] is [1.0, 2.1]"])
def test_incorrect_stated_value_fails(code):
    with pytest.raises(AssertionError):
        assert_stated_values(code, {"x": 0.1234, "q": [[1.0, 2.0]]})


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_link_targets_exist(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-").lower() for h in headings]
