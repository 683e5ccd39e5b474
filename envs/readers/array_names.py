"""The names of the arrays that an `.npz` or `.mat` file of a model may have."""

from collections.abc import Mapping

from bellmark.envs.readers.aliases import MODEL_FIXES, find_suggestive_names
from bellmark.envs.readers.tables.header import normalise_column_name
from bellmark.envs.support.errors import InputError, truncate_text

LABEL_ARRAY_NAMES = ("state_labels", "action_labels", "agent_labels")
#: Arrays with a leading agent axis.
AGENT_ARRAY_NAMES = ("agent_P", "agent_R", "agent_cost", "agent_initial", "agent_labels")
_ARRAY_NAMES = (
    *("P", "R", "cost", "s_indices", "a_indices", "initial", "terminal", "features", "bernoulli"),
    *("state_labels", "action_labels", *AGENT_ARRAY_NAMES),
)
_ALIASES = {
    "state_names": "state_labels",
    "action_names": "action_labels",
    "agent_names": "agent_labels",
    "costs": "cost",
    "Q": "P",  # QuantEcon's name
}
#: An archive needs one name of each group. Of several, the first is read.
_REQUIRED_GROUPS = {"P": ("agent_P", "P"), "R": ("agent_R", "agent_cost", "R", "cost")}
_FIXES = {
    "initial": "Name the initial distribution `initial`",
    "terminal": "Name the Boolean mask of terminal states `terminal`",
    "features": "Name the feature array `features`",
    **MODEL_FIXES,
}
_PREFIXES = {
    "initial": ("init", "start", "agent_init", "agent_start"),
    "terminal": ("termina", "done", "agent_termina"),
    "features": ("agent_feature",),
}


def select_model_arrays[Member](members: Mapping[str, Member], save_fix: str) -> dict[str, Member]:
    """Return those of a file's `members` that define the model, by their standard names.

    Raises `InputError` if the transitions or rewards are missing, with `save_fix`, or if the name
    of an ignored member suggests a supported meaning.
    """
    selected = dict(members)
    for alias, name in _ALIASES.items():
        if alias in selected:
            selected.setdefault(name, selected.pop(alias))
    for name, group in _REQUIRED_GROUPS.items():
        present_names = [candidate for candidate in group if candidate in selected]
        if not present_names:
            names = truncate_text(", ".join(members), 200)
            raise InputError(f"it has no array {name}, only {names}. {save_fix}")
        for unused_name in present_names[1:]:
            del selected[unused_name]
    for name in selected:
        if name not in _ARRAY_NAMES:
            _check_ignored_name(name)
    return {name: selected[name] for name in _ARRAY_NAMES if name in selected}


def _check_ignored_name(name: str) -> None:
    normalised_name = normalise_column_name(name)
    for meaning, fix in _FIXES.items():
        has_prefix = normalised_name.startswith(_PREFIXES.get(meaning, ()))
        if has_prefix or find_suggestive_names([normalised_name], meaning):
            raise InputError(
                f"the array {truncate_text(name)} would be ignored. {fix}, and remove this "
                "array. If it has another meaning, rename it."
            )
