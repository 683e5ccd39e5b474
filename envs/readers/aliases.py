"""Column and array names that suggest a supported meaning, so that none is silently ignored.

A pattern matches a whole normalised name: `is_done` suggests `terminal`, and `work_done` does not.
"""

import difflib
import re
from collections.abc import Iterable

_BOOLEAN_TEMPLATE = (
    "(?:(?:is|has|was|not|non|next|episode|ep|env|info)_?)*(?:{})"
    "(?:_(?:flags?|masks?|states?|bool|t|y_?n|t_?f|0_?1|1_?0))?"
)
_TERMINAL = (
    "dones?|term|terminals?|terminat(?:e|es|ed|ing|ions?)|absorb(?:ing|ed)|ended|finished"
    "|ends?_(?:of_)?episode|game_?over|continues?|(?<=_)(?:ends?|final|last|over)|end_flag"
)
_PROBABILITY = "(?:log_?)?(?:p|probs?|proba|probability|probabilities)"
_BEHAVIOUR = "(?:action|behaviou?r|logging|logged|sampling|selection|treatment|policy)"
_PATTERNS = {
    "terminal": _BOOLEAN_TEMPLATE.format(f"{_TERMINAL}|ends?|final|(?<=is_)goal"),
    "terminated": _BOOLEAN_TEMPLATE.format(f"(?!term$)(?:{_TERMINAL})"),
    "truncated": _BOOLEAN_TEMPLATE.format(
        "trunc|truncat(?:e|ed|ions?)|time_?outs?|timed_?out|time_?limit(?:_truncated|_reached)?"
        "|censored"
    ),
    "propensity": (
        rf"(?:(?:{_BEHAVIOUR}|true|est|estimated|inverse|log)_)*"
        r"(?:propensity|propensities|p_?scores?)(?:_(?:scores?|hat|est|b))?"
        r"|pi_?(?:b|0|beta)|b_?probs?"
        rf"|(?!p$)(?:{_BEHAVIOUR}_)*{_PROBABILITY}(?:_{_BEHAVIOUR})*"
    ),
    "step": r"t|h|time_?steps?|step_(?:t|h|n|id|idx|index|no|num|number)",
    "previous_observed": (
        r"(?:is_|was_)?(?:prev|previous|previously|last)_(?:reward_)?(?:o|obs|observed|missing)"
        r"|(?:o|obs|observed)_(?:prev|previous|last)|observed"
    ),
    "reward_observed": (
        r"(?:is_|was_)?(?:rewards?_(?:is_)?)?(?:observed|missing)(?:_reward|_flag)?"
        r"|has_reward|reward_mask"
    ),
    "initial": (
        r"(?:is_)?(?:init|initial|start|starting)(?:_state)?"
        rf"(?:_(?:{_PROBABILITY}|dist|distribution|flag))?|(?:mu|rho|d|p|s)_?0|isd"
    ),
    "features": r"(?:state_|state_action_)?(?:features?|feats?|phi)(?:_?\d+|_matrix|_map)?",
    "available": (
        r"(?:is_|actions?_)?(?:available|allowed|valid|legal|feasible|mask)(?:_actions?|_mask)?"
    ),
    "gamma": r"gamma|discount(?:_factor)?",
    "horizon": r"horizon",
}
#: One wrong letter in `terminal` scores 0.875; `prosperity` scores 0.8 against `propensity`.
_MIN_SIMILARITY = 0.85
#: The usual spellings of the columns that models, logs and policies have in common.
_STATE_NAMES = ("obs", "observation", "observations", "states", "s")
TRANSITION_ALIASES = {
    **dict.fromkeys((*_STATE_NAMES, "idstatefrom", "idstate", "from_state", "state_from"), "state"),
    **{f"next_{name}": "next_state" for name in _STATE_NAMES},
    **{f"{name}_next": "next_state" for name in ("state", *_STATE_NAMES)},
    **dict.fromkeys(
        ("idstateto", "to_state", "state_to", "nextstate", "new_state", "new_obs", "s_prime", "sp"),
        "next_state",
    ),
    **dict.fromkeys(("idaction", "actions", "act", "a"), "action"),
    **dict.fromkeys(("rewards", "rew", "r"), "reward"),
}
#: Not for logs, where these names could mean either policy's probability.
PROBABILITY_ALIASES = dict.fromkeys(("prob", "probs", "proba", "probabilities", "p"), "probability")
#: The fix for each meaning that a model file has no column or array for.
MODEL_FIXES = {
    "available": "Omit the transitions of unavailable actions",
    "gamma": "Set env.gamma",
    "horizon": "Set env.horizon",
}


def find_suggestive_names(names: Iterable[str], meaning: str) -> list[str]:
    """Return those of the normalised `names` that match the pattern for `meaning`, if any."""
    pattern = _PATTERNS.get(meaning)
    return [name for name in names if pattern and re.fullmatch(pattern, name)]


def find_misspellings(names: Iterable[str], expected_name: str) -> list[str]:
    """Return those of the normalised `names` that may be typos of `expected_name`, best first.

    A name with an additional word, such as `terminal_id`, or another first letter, such as
    `germinal`, is unrelated however many letters it has in common.
    """
    candidates = [
        name
        for name in names
        if name.startswith(expected_name[:1]) and _count_words(name) <= _count_words(expected_name)
    ]
    return difflib.get_close_matches(expected_name, candidates, cutoff=_MIN_SIMILARITY)


def _count_words(name: str) -> int:
    return len(re.findall(r"\d+|[^\d_]+", name))
