"""The text that stands for algorithms, keys, values and metrics in figures."""

import textwrap
from collections.abc import Sequence
from typing import Any

import pandas as pd

from bellmark.runner.analysis.swept_keys import format_config_value
from bellmark.runner.config import catalog
from bellmark.runner.figures.style import get_appearance

#: The symbol and the name of each key that has a conventional symbol.
_SYMBOLS = {
    "agents": ("N", "Agents"),
    "local_steps": ("K", "Local steps"),
    "steps": ("T", "Steps"),
    "episodes": ("episodes", "Episodes"),
    "beta": ("β", "Settling accuracy"),
    "epsilon": ("ε", "Accuracy"),
    "delta": ("δ", "Failure probability"),
    "algo.alpha": ("α", "Step size"),
    "algo.lam": ("λ", "Trace decay"),
    "algo.gate": ("χ", "Gate"),
    "algo.tau": ("τ", "Temperature"),
    "env.gamma": ("γ", "Discount"),
    "env.horizon": ("H", "Horizon"),
    "env.states": ("S", "States"),
    "env.actions": ("A", "Actions"),
    "env.eps_p": ("$ε_p$", "Kernel heterogeneity"),
    "env.eps_r": ("$ε_r$", "Reward heterogeneity"),
}


class LabelColumn(str):
    """The name of a column whose cells are displayed verbatim, mathtext included.

    Pass it wherever a key is expected. Any other column is displayed as `key = value`, escaped.
    """


def escape_mathtext(text: str) -> str:
    """Escape `text` for Matplotlib, which parses $ as mathtext and hides labels starting with _."""
    escaped = text.replace("$", r"\$")
    return f"\N{ZERO WIDTH SPACE}{escaped}" if text.startswith("_") else escaped


def get_algorithm_label(name: str) -> str:
    """Return the `label` of a built-in algorithm, or the escaped `name` of any other."""
    default = catalog.load_entry("algo", name).get("label", escape_mathtext(name))
    return _get_custom_label(name) or str(default)


def format_value_label(key: str, value: Any) -> str:
    """Return the label of one `value` of `key`, without the key: a tick label, for example."""
    if key == "algo":
        return get_algorithm_label(value)
    if isinstance(key, LabelColumn):
        return str(value)
    if pd.isna(value):
        return f"{_get_symbol(key)} unset"
    custom_label = _get_custom_label(value) if isinstance(value, str) else None
    return custom_label or escape_mathtext(format_config_value(value))


def format_setting_label(keys: Sequence[str], values: Sequence[Any]) -> str:
    """Return a label such as `FedSARSA, N = 40`. Unset `values` appear only if all are unset."""
    fields = []
    for key, value in zip(keys, values, strict=True):
        if key in ("algo", "env") or isinstance(key, LabelColumn):
            fields.append(format_value_label(key, value))
        elif not pd.isna(value):
            fields.append(f"{_get_symbol(key)} = {format_value_label(key, value)}")
    if not fields:
        fields = list(map(format_value_label, keys, values, strict=True))
    return ", ".join(filter(None, fields))


def format_key_label(key: str, family: str) -> str:
    """Return the axis label of a config `key`, or of `step` in the time unit of `family`."""
    if custom_label := _get_custom_label(key):
        return custom_label
    if key == "step":
        return str(catalog.load_entry("family", family).get("clock", "Step"))
    symbol, name = _SYMBOLS.get(key, (key, escape_mathtext(key)))
    return name if symbol == key else f"{name} {symbol}"


def format_metric_label(metric: str, family: str, divide_by: str | None = None) -> str:
    """Return the wrapped axis label that `family` declares for `metric`, or its escaped name.

    `divide_by` names the function of the step that the metric was divided by.
    """
    if custom_label := _get_custom_label(metric):
        return wrap_label(custom_label)
    label = catalog.get_metric_metadata(metric, family).get("label", escape_mathtext(metric))
    if divide_by is None:
        return wrap_label(label)
    symbol = "K" if catalog.load_entry("family", family).get("K") == "episodes" else "T"
    divisor = {"sqrt": rf"\sqrt{{{symbol}}}", "log": rf"\log\,{symbol}", "step": symbol}[divide_by]
    return f"{wrap_label(label)} / ${divisor}$"


def wrap_label(label: str) -> str:
    """Wrap `label` to the height of a panel, unless it contains mathtext or line breaks."""
    if "$" in label or "\n" in label or len(label) <= 38:
        return label
    line_count = 2 if len(label) <= 70 else 3
    return textwrap.fill(label, len(label) // line_count + 6)


def _get_custom_label(name: str) -> str | None:
    label = get_appearance().labels.get(name)
    return escape_mathtext(label) if label else None


def _get_symbol(key: str) -> str:
    if custom_label := _get_custom_label(key):
        return custom_label
    return _SYMBOLS[key][0] if key in _SYMBOLS else escape_mathtext(key.rpartition(".")[2])
