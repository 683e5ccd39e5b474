"""`run --shell-completion`: Hydra's completion of groups, options and keys."""

import argparse
import os
import re
from pathlib import Path

from bellmark.envs.support.errors import InputError
from bellmark.runner.config.hydra_adapter import HydraAdapter


def main(options: argparse.Namespace) -> int:
    action = " ".join(options.overrides)
    if not re.fullmatch(r"(install|uninstall|query)=(bash|zsh|fish)", action):
        raise InputError(
            f"--shell-completion {action} is not allowed: give install=SHELL or uninstall=SHELL, "
            "where SHELL is bash, zsh or fish."
        )
    # The shell passes the line that is being completed in COMP_LINE, not as arguments.
    pattern = r" (?:--config-dir|-cd|--config-path|-cp)[ =]+(\S+) "
    match = re.search(pattern, os.environ.get("COMP_LINE", ""))
    directory = Path(match[1]).expanduser() if match else None
    hydra = HydraAdapter(directory if directory and directory.is_dir() else None)
    hydra.run_application(print, ["--shell-completion", action])
    return 0
