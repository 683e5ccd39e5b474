"""The appearance of figures: a Matplotlib style, and the flags of `bellmark plot` that amend it."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.colors import is_color_like
from matplotlib.legend import Legend

from bellmark.envs.support.errors import InputError

LEGEND_POSITIONS = ("inside", "right", "above", "below", "none")
_INSIDE_POSITIONS = tuple(name for name in Legend.codes if name != "right")
_MIN_INCHES, _MAX_INCHES = 0.5, 40
_DEFAULT_RC_PARAMS: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": "medium",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.limits": (-3, 5),
    "axes.formatter.use_mathtext": True,
    "axes.formatter.useoffset": False,
    "grid.color": "0.92",
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
    "savefig.dpi": 180,
    "text.hinting": "no_hinting",  # Text then has one length at every resolution, and in the PDF.
    "pdf.fonttype": 42,  # TrueType, which journals ask for in place of Type 3.
}
#: Further defaults of a figure with an exact size, which is printed without scaling.
_PRINT_RC_PARAMS: dict[Any, Any] = {
    "font.size": 8,
    "savefig.dpi": 300,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.5,
    "legend.columnspacing": 1.0,
    "legend.handletextpad": 0.5,
    "legend.labelspacing": 0.3,
    "legend.borderaxespad": 0.2,
}
_FORCED_RC_PARAMS: dict[Any, Any] = {
    "figure.autolayout": False,  # `PanelFigure` sets its own layout engine.
    "figure.constrained_layout.use": False,
    "savefig.bbox": "standard",  # "tight" would change an exact size.
}

type Limits = tuple[float | None, float | None]


@dataclass(frozen=True)
class Appearance:
    """How figures look, whatever they show. Raises `InputError` for an invalid field."""

    #: A Matplotlib style's name or file.
    style: str | None = None
    #: The exact width and height of the whole figure, in inches.
    size: tuple[float, float] | None = None
    #: The text that replaces the label of an algorithm, environment, metric or key, by its name.
    labels: Mapping[str, str] = field(default_factory=dict)
    #: Colours by algorithm name.
    colours: Mapping[str, Any] = field(default_factory=dict)
    legend: str | None = None
    xlim: Limits | None = None
    ylim: Limits | None = None
    has_caption: bool = True
    #: The algorithms that take the entries of `cycle`, whichever of them a figure shows.
    algorithm_order: tuple[str, ...] = ()
    #: The `axes.prop_cycle` of `style`, if it sets one. `apply_appearance` fills it in.
    cycle: tuple[dict[str, Any], ...] = ()

    def __post_init__(self) -> None:
        if self.size and not all(_MIN_INCHES <= length <= _MAX_INCHES for length in self.size):
            raise InputError(
                f"size={self.size[0]:g}x{self.size[1]:g}; expected a width and a height between "
                f"{_MIN_INCHES} and {_MAX_INCHES} inches, such as 3.25x2.2."
            )
        if self.legend not in (None, *LEGEND_POSITIONS, *_INSIDE_POSITIONS):
            choices = ", ".join([*LEGEND_POSITIONS, *_INSIDE_POSITIONS])
            raise InputError(f"legend={self.legend}; expected one of {choices}.")
        for name, limits in (("xlim", self.xlim), ("ylim", self.ylim)):
            values = [value for value in limits or () if value is not None]
            if not all(map(math.isfinite, values)) or values != sorted(set(values)):
                raise InputError(f"{name}={limits}; expected finite limits, the lower one first.")
        for name, colour in self.colours.items():
            if not is_color_like(colour):
                raise InputError(
                    f"colour {name}={colour}; expected a Matplotlib colour, such as red or #0072B2."
                )


_DEFAULT_APPEARANCE = Appearance()
_appearance = ContextVar("appearance", default=_DEFAULT_APPEARANCE)


def get_appearance() -> Appearance:
    """Return the appearance that the enclosing `apply_appearance` set, or the default."""
    return _appearance.get()


@contextmanager
def apply_appearance(appearance: Appearance) -> Iterator[None]:
    """Set the `appearance` in which figures are created. Raises `InputError` for an unknown style.

    A field of `appearance` overrides its style's setting, which overrides Bellmark's default.
    """
    style_params = _load_style(appearance.style)
    if appearance.size is None and "figure.figsize" in style_params:
        appearance = replace(appearance, size=tuple(style_params["figure.figsize"]))
    if appearance.legend is None and "legend.loc" in style_params:
        position = style_params["legend.loc"]
        appearance = replace(appearance, legend="center right" if position == "right" else position)
    appearance = replace(appearance, cycle=tuple(style_params.get("axes.prop_cycle", ())))
    defaults = {} if appearance.style == "default" else _DEFAULT_RC_PARAMS
    print_defaults = _PRINT_RC_PARAMS if appearance.size else {}
    with (
        matplotlib.style.context(
            ["default", defaults, print_defaults, style_params, _FORCED_RC_PARAMS]
        ),
        _appearance.set(appearance),
    ):
        yield


def _load_style(style: str | None) -> dict[Any, Any]:
    """Return the settings that `style` itself makes."""
    if not style:
        return {}
    if style == "default":
        return {"pdf.fonttype": _DEFAULT_RC_PARAMS["pdf.fonttype"]}
    if style in matplotlib.style.available:
        return dict(matplotlib.style.library[style])
    if not Path(style).is_file():
        choices = ", ".join(name for name in matplotlib.style.available if name[0] != "_")
        raise InputError(
            f"There is no style '{style}'; expected a style file, or one of {choices}."
        )
    try:
        params = dict(matplotlib.rc_params_from_file(style, use_default_template=False))
    except UnicodeDecodeError:
        raise InputError(f"The style {style} is not UTF-8 text: save it as UTF-8.") from None
    if "figure.dpi" in params:
        params.setdefault("savefig.dpi", "figure")
    return params
