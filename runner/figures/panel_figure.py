"""The base of every figure: its size, grid of panels, legend and caption."""

import io
import math
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, override

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.transforms import Bbox

from bellmark.envs.support.errors import InputError
from bellmark.runner.figures import fitting
from bellmark.runner.figures.style import get_appearance
from bellmark.runner.storage.atomic_write import write_atomically

_MARGIN_INCHES = 0.03
_MIN_PANEL_INCHES = 0.25
_CAPTION_FONT_SCALE = 5 / 6


class PanelFigure(Figure):
    """A figure with a grid of `panels`, one legend and one caption. `panel_size` is in inches.

    It keeps the appearance and the Matplotlib settings under which it was created.
    """

    def __init__(
        self,
        panel_count: int = 1,
        column_count: int | None = None,
        *,
        share_y: bool = False,
        panel_size: tuple[float, float] | None = None,
    ) -> None:
        if not column_count:
            max_columns = 2 if panel_count == 4 else max(3, math.isqrt(panel_count))
            column_count = min(panel_count, max_columns)
        row_count = math.ceil(panel_count / column_count)
        width, height = panel_size or ((4.8, 3.3) if panel_count == 1 else (3.3, 2.7))
        self._appearance = get_appearance()
        self._rc_params: Any = matplotlib.rcParams.copy()
        size = self._appearance.size or (width * column_count, height * row_count + 0.3)
        super().__init__(size, layout="constrained")
        FigureCanvasAgg(self)
        self.panels: list[Axes] = []
        for index in range(panel_count):
            shared_axes = self.panels[0] if share_y and index else None
            self.panels.append(
                self.add_subplot(row_count, column_count, index + 1, sharey=shared_axes)
            )
            if shared_axes and index % column_count and self._appearance.size:
                self.panels[-1].tick_params(which="both", labelleft=False)
        self.column_count = column_count
        #: The sentences of the caption. Duplicates are displayed once.
        self.captions: list[str] = []
        #: Messages for the terminal, such as a requested bound that does not exist.
        self.warnings: list[str] = []
        #: What the plotted means are taken over, in the caption's words.
        self.sample_unit = "seeds"
        self._sample_sizes: dict[str, set[int]] = {}

    @property
    def caption(self) -> str:
        """The text that explains the bands and marks, whether or not it is drawn."""
        sentences = []
        for template, sizes in self._sample_sizes.items():
            min_size, max_size = min(sizes), max(sizes)
            if max_size == 1:
                sentences.append("One seed, so no band.")
            else:
                count = f"{min_size:,}" if min_size == max_size else f"{min_size:,} to {max_size:,}"
                sentences.append(template.format(count=count, unit=self.sample_unit))
        return " ".join(dict.fromkeys([*sentences, *self.captions]))

    def record_sample_sizes(self, template: str, sizes: Iterable[int]) -> None:
        """Add the sentence `template` to the caption, once for all calls with that template.

        Its field `count` becomes the range of `sizes`, and `unit` becomes `sample_unit`.
        """
        self._sample_sizes.setdefault(template, set()).update(sizes)

    def finalize(self) -> None:
        """Set the limits, add the legend and the caption, and compute the layout. Call it once.

        Raises `InputError` if a limit does not suit its axis, or an exact size leaves no room.
        """
        self._set_limits()
        self._add_legend()
        if self._appearance.has_caption and self.caption:
            self._add_caption()
        if self._appearance.size:
            self._fit_to_size()
        else:
            ConstrainedLayoutEngine().execute(self)
        axes = self.panels[0]
        is_top_free = (self._appearance.ylim or (None, None))[1] is None
        if self._appearance.legend and is_top_free and (legend := axes.get_legend()):
            fitting.add_headroom(axes, legend)
            ConstrainedLayoutEngine().execute(self)

    def save(self, stem: Path) -> None:
        """Call `finalize`, and write `stem`.png and `stem`.pdf."""
        self.finalize()
        self.set_layout_engine(None)
        bounds = None
        if not self._appearance.size:
            # The layout's last pass can widen tick labels, and move an axis label out of bounds.
            bounds = Bbox.union([self.bbox_inches, self.get_tightbbox().padded(_MARGIN_INCHES)])
        for suffix, metadata in (("png", {}), ("pdf", {"CreationDate": None})):
            with write_atomically(stem.with_name(f"{stem.name}.{suffix}")) as file:
                self.savefig(file, format=suffix, metadata=metadata, bbox_inches=bounds)

    @override
    def savefig(self, *args: Any, **kwargs: Any) -> None:
        # Fonts, their embedding and the resolution are read when a figure is rendered.
        with matplotlib.rc_context(self._rc_params):
            super().savefig(*args, **kwargs)

    @override
    def draw(self, renderer: RendererBase) -> None:
        with matplotlib.rc_context(self._rc_params):
            super().draw(renderer)

    def _repr_png_(self) -> bytes:
        """Display the figure in a notebook that has not imported pyplot."""
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()

    def _set_limits(self) -> None:
        for name, limits in (("x", self._appearance.xlim), ("y", self._appearance.ylim)):
            if limits is None:
                continue
            for axes in self.panels:
                is_log = getattr(axes, f"get_{name}scale")() == "log"
                if is_log and any(value is not None and value <= 0 for value in limits):
                    raise InputError(
                        f"{name}lim={limits} on a logarithmic axis; expected positive limits. "
                        "Change them, or set --log none."
                    )
                axes.set(**{f"{name}lim": limits})

    def _add_legend(self) -> None:
        position = self._appearance.legend
        entries: dict[str, Any] = {}
        for axes in self.panels:
            if position and (panel_legend := axes.get_legend()):
                panel_legend.remove()
            if not axes.get_legend():
                for handle, label in zip(*axes.get_legend_handles_labels(), strict=True):
                    entries.setdefault(label, handle)
        if not entries or self.legends or position == "none":
            return
        handles, labels = list(entries.values()), list(entries)
        position = position or ("above" if self._appearance.size else "right")
        if position == "right":
            column_count = math.ceil(len(entries) / max(1, int(self.get_figheight() * 4.4)))
            legend = self.legend(handles, labels, loc="outside right upper", ncols=column_count)
            self._grow(width=legend.get_window_extent().width / self.dpi + 0.15)
        elif position in ("above", "below"):
            self._add_horizontal_legend(handles, labels, position)
        else:
            location: Any = "best" if position == "inside" else position
            self.panels[0].legend(handles, labels, loc=location).set_in_layout(False)

    def _add_horizontal_legend(self, handles: list[Any], labels: list[str], position: str) -> None:
        """Add a legend with the fewest rows that fit the figure's width."""
        location: Any = "outside upper center" if position == "above" else "outside lower center"
        for row_count in range(1, len(labels) + 1):
            column_count = math.ceil(len(labels) / row_count)
            legend = self.legend(handles, labels, loc=location, ncols=column_count)
            if column_count == 1 or legend.get_window_extent().width <= 0.98 * self.bbox.width:
                break
            legend.remove()
        self._grow(height=legend.get_window_extent().height / self.dpi)

    def _add_caption(self) -> None:
        font_size = _CAPTION_FONT_SCALE * matplotlib.rcParams["font.size"]
        # The layout reserves one margin for a legend below and the caption, so they would overlap.
        add_text = self.suptitle if self._appearance.legend == "below" else self.supxlabel
        text = add_text(self.caption, x=0.01, ha="left", fontsize=font_size, alpha=0.75)
        fitting.wrap_text(text, 0.97 * self.bbox.width)
        self._grow(height=0.13 * text.get_text().count("\n"))

    def _grow(self, width: float = 0, height: float = 0) -> None:
        """Add inches to the figure, unless its size is exact."""
        if not self._appearance.size:
            self.set_size_inches(self.get_figwidth() + width, self.get_figheight() + height)

    def _fit_to_size(self) -> None:
        """Compute the layout within the exact size, wrapping labels that exceed their panel."""
        size = f"size={self.get_figwidth():g}x{self.get_figheight():g}"
        fix = "Enlarge it, shorten the labels, or set --legend, --no-caption or --where."
        with warnings.catch_warnings(record=True, action="always") as caught:
            for _ in range(2):
                ConstrainedLayoutEngine().execute(self)
                for axes in self.axes:
                    fitting.fit_label(axes.yaxis.label, 1.2 * axes.bbox.height)
                    fitting.fit_label(axes.xaxis.label, 1.1 * axes.bbox.width)
                    fitting.fit_label(axes.title, 1.1 * axes.bbox.width)
                    fitting.thin_x_ticks(axes)
            fitting.align_titles(self.panels)
            caught.clear()
            ConstrainedLayoutEngine().execute(self)
        is_collapsed = any("collapsed" in str(warning.message) for warning in caught)
        min_length = min(min(axes.bbox.size) for axes in self.panels) / self.dpi
        if is_collapsed or min_length < _MIN_PANEL_INCHES:
            raise InputError(f"{size} leaves no room for {len(self.panels)} panel(s). {fix}")
        legends = [legend for axes in self.panels if (legend := axes.get_legend())]
        boxes = [item.get_window_extent() for item in (*legends, *self.legends)]
        boxes.append(self.get_tightbbox().transformed(self.dpi_scale_trans))
        page = self.bbox.padded(1)
        if not all(page.contains(*corner) for corner in Bbox.union(boxes).corners()):
            self.warnings.append(f"Some text extends beyond {size} and is cut off. {fix}")
