"""Writing the figures and claims.csv of a results directory, from its CSVs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType

from bellmark.runner.analysis.claims import Claim
from bellmark.runner.analysis.results import Results
from bellmark.runner.config import catalog
from bellmark.runner.figures.auto_layout import PlotOptions
from bellmark.runner.figures.auto_plot import plot_auto
from bellmark.runner.figures.federated_agents import iter_agent_figures
from bellmark.runner.figures.panel_figure import PanelFigure
from bellmark.runner.figures.q_values import TABLE_NAME, iter_q_value_figures
from bellmark.runner.figures.style import Appearance, apply_appearance
from bellmark.runner.storage.atomic_write import write_atomically
from bellmark.runner.storage.csv_files import MissingResultsError
from bellmark.runner.storage.csv_format import format_row
from bellmark.runner.storage.output_directory import check_not_symlink
from bellmark.runner.storage.preset_labels import read_preset_labels


@dataclass
class ArtifactWriter:
    """Writes figures and claims in the results `directory`."""

    directory: Path
    appearance: Appearance = field(default_factory=Appearance)
    #: Where figures go in place of `directory`/figures. With it, `directory` is not written to.
    output_directory: Path | None = None
    #: The PNG files written so far.
    figures: list[Path] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    #: A message for each figure or claim whose runs are missing.
    skipped: list[str] = field(default_factory=list)
    #: The warnings of the figures that were written.
    warnings: list[str] = field(default_factory=list)
    #: The caption of each of `figures`.
    captions: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        labels = read_preset_labels(self.directory) | dict(self.appearance.labels)
        self.appearance = replace(self.appearance, labels=labels)
        if self.output_directory is None:
            check_not_symlink(self.directory / "figures")

    def write_all(self, results: Results, with_figures: bool = True) -> ArtifactWriter:
        """Write the claims of each built-in experiment in `results`, and return `self`.

        With `with_figures`, also write those experiments' figures, and a default figure of every
        other sweep.
        """
        names = dict.fromkeys(tag.experiment for tag in results.tags if tag.experiment)
        experiments = {
            name: module for name in names if (module := catalog.import_analysis_module(name))
        }
        if experiments and self.output_directory is None:
            self._write_claims(results, experiments)
        if with_figures:
            self._write_figures(results, experiments)
            if self.output_directory is None:
                self._remove_stale_figures()
        return self

    def write_auto_figures(
        self, results: Results, options: PlotOptions, prefix: str = "", name: str | None = None
    ) -> None:
        """Write a figure with `options` for each family in `results`.

        The file name is `prefix`, the family if there are several, then `name` or the metric.
        """
        if options.metric == TABLE_NAME:
            self._write_q_value_figures(results, prefix + (name or TABLE_NAME))
            return
        families = results.split_by_family(options.metric)
        for family_results in families:
            family_prefix = f"{family_results.family}_" if len(families) > 1 else ""
            with apply_appearance(self.appearance):
                metric, figure = plot_auto(family_results, options)
                self._save_figure(figure, prefix + family_prefix + (name or metric))

    def _write_claims(self, results: Results, experiments: dict[str, ModuleType]) -> None:
        for name, module in experiments.items():
            experiment_results = results.scope_to_experiment(name)
            for check in module.CLAIMS:
                with self._skip_if_missing(f"claim {name}.{check.__name__}"):
                    claims = check(experiment_results)
                    # A list, so that a generator that raises part-way adds no claim.
                    claims = [claims] if isinstance(claims, Claim) else list(claims)
                    self.claims += map(_round_claim, claims)
        with write_atomically(self.directory / "claims.csv") as file:
            file.writelines(map(format_row, [Claim._fields, *self.claims]))

    def _write_figures(self, results: Results, experiments: dict[str, ModuleType]) -> None:
        for name, module in experiments.items():
            experiment_results = results.scope_to_experiment(name)
            for figure_name, plot in module.FIGURES.items():
                stem = f"{name}_{figure_name}"
                with apply_appearance(self.appearance), self._skip_if_missing(f"figure {stem}"):
                    self._save_figure(plot(experiment_results), stem)
        for tag in results.tags:
            if tag.widened or tag.experiment not in experiments:
                prefix = f"{tag.label}_" if tag.experiment else ""
                with self._skip_if_missing(f"the figure of {tag.label}"):
                    self.write_auto_figures(results.filter_by_tag(tag), PlotOptions(), prefix)
                    with apply_appearance(self.appearance):
                        for name, figure in iter_agent_figures(results.filter_by_tag(tag)):
                            self._save_figure(figure, prefix + name)
        if (results.files.directory / "tables" / f"{TABLE_NAME}.csv").exists():
            with self._skip_if_missing(f"figures of {TABLE_NAME}"):
                self._write_q_value_figures(results, TABLE_NAME)

    def _write_q_value_figures(self, results: Results, stem: str) -> None:
        with apply_appearance(self.appearance):
            for suffix, figure in iter_q_value_figures(results):
                self._save_figure(figure, stem + suffix)

    def _remove_stale_figures(self) -> None:
        """Delete the figures that an earlier `write_all` wrote and this one did not."""
        index_path = self.directory / "figures" / ".automatic"
        stems = [path.stem for path in self.figures]
        if index_path.exists():
            stale_stems = set(index_path.read_text("utf-8", "replace").splitlines()) - set(stems)
            for path in index_path.parent.glob("*"):
                if path.stem in stale_stems and path.suffix in (".png", ".pdf"):
                    path.unlink()
        with write_atomically(index_path) as file:
            file.write("\n".join(stems).encode())

    def _save_figure(self, figure: PanelFigure, name: str) -> None:
        stem = (self.output_directory or self.directory / "figures") / name.replace("/", "_")
        figure.save(stem)
        self.warnings += figure.warnings
        self.captions.append(figure.caption)
        self.figures.append(stem.with_name(f"{stem.name}.png"))

    @contextmanager
    def _skip_if_missing(self, description: str) -> Iterator[None]:
        """Record a `MissingResultsError` and continue: overrides can remove the runs needed."""
        try:
            yield
        except MissingResultsError as error:
            self.skipped.append(f"Left out {description}: {error}")


def _round_claim(claim: Claim) -> Claim:
    """Return `claim` with built-in types, and a numeric `measured` at 4 significant digits."""
    measured = claim.measured if isinstance(claim.measured, str) else float(f"{claim.measured:.4g}")
    return claim._replace(measured=measured, holds=bool(claim.holds))
