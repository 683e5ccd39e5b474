"""`env=file`: an MDP from an archive of arrays or a table."""

from dataclasses import dataclass
from pathlib import Path

from bellmark.envs.mdp.array_forms import Axes
from bellmark.envs.mdp.model import Mdp
from bellmark.envs.readers.mdp_archive import read_mdp_archive
from bellmark.envs.readers.mdp_table import read_mdp_table
from bellmark.envs.readers.tables.columns import ColumnMapping
from bellmark.envs.support.errors import InputError
from bellmark.envs.support.named_objects import unwrap_object


@dataclass(frozen=True)
class Params:
    path: Path
    """An .npz or .mat archive, or a CSV, Parquet, Arrow or .xlsx table."""
    start: str | None = None
    """The initial state."""
    axes: Axes | None = None
    """The axis order of an archive's P: [S,A,S], [A,S,S] or [S,S,A]."""
    columns: ColumnMapping | None = None
    """The table's own column names, such as {state:from,cost:price}."""

    @property
    def is_archive(self) -> bool:
        return Path(str(self.path)).suffix.lower() in (".npz", ".npy", ".mat")

    def get_unused_fields(self) -> dict[str, str]:
        # A null value is excluded from the run id, so that stored runs without the key match.
        unused = {name: "it is null" for name in ("axes", "columns") if not getattr(self, name)}
        if self.is_archive:
            return unused | {"columns": "env.path is an archive, not a table"}
        return unused | {"axes": "env.path is a table, not an .npz archive"}


def build(params: Params) -> Mdp | list[Mdp]:
    """Read the model, or the agents' models, at `params.path`. Raises `InputError` if invalid."""
    if str(params.path).lower().endswith(".py"):
        raise InputError(
            f"env.path={params.path} is a Python file; expected an archive or a table. To use it "
            f"as the environment, write env={params.path}."
        )
    if params.is_archive:
        return read_mdp_archive(params.path, params.start, params.axes)
    return read_mdp_table(unwrap_object(params.path), params.start, params.columns)
