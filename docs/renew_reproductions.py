"""Usage: DIRECTORY. Writes reproductions.md and its figures from DIRECTORY/EXPERIMENT."""

import csv
import re
import sys
from pathlib import Path

from PIL import Image

from bellmark.runner.config import catalog

DOCS = Path(__file__).parent
MAX_FIGURE_WIDTH = 1500

INTRODUCTION = """\
# Reproductions

`make reproduce` runs every experiment, and resumes if stopped. `make reproductions` then
writes this page from each one's `claims.csv`. *Expected* is the published value where one is
known, and otherwise what the paper's claim or theorem implies. Each paper's own page gives its
sources, says which settings are reconstructed, and explains what does not reproduce.

| Experiment | Claims that hold | That do not |
|-|-|-|
"""


def format_table_row(*cells: object) -> str:
    escaped_cells = (str(cell).replace("|", r"\|").replace("*", r"\*") for cell in cells)
    return f"| {' | '.join(escaped_cells)} |\n"


def copy_figure(source: Path) -> str:
    """Copy `source` to docs/figures, downscaled for version control, and return its link."""
    image = Image.open(source).convert("RGB")
    image.thumbnail((MAX_FIGURE_WIDTH, 2 * MAX_FIGURE_WIDTH), Image.Resampling.LANCZOS)
    image.quantize(128, Image.Quantize.MAXCOVERAGE).save(
        DOCS / "figures" / source.name, optimize=True
    )
    return f"![{source.stem}](figures/{source.name})\n"


def build_section(name: str, directory: Path, claims: list[dict[str, str]]) -> str:
    """Copy the figures of experiment `name` from `directory`, and return its Markdown section."""
    page = (DOCS / "reproductions" / f"{name}.md").read_text()
    title = page.splitlines()[0].removeprefix("# ")
    text = f"\n## {name}\n\n[{title}](reproductions/{name}.md): `make {name}`\n\n"
    text += "| Claim | Expected | Ours | Verdict |\n|-|-|-|-|\n"
    for claim in claims:
        verdict = "holds" if claim["holds"] == "true" else "DOES NOT HOLD"
        cells = (claim[key].removeprefix("'") for key in ("claim", "expected", "measured"))
        text += format_table_row(*cells, verdict)
    # Figures are sorted by their first mention on the paper's page.
    ranks = {word: rank for rank, word in enumerate(dict.fromkeys(re.findall(r"\w+", page)))}
    paths = sorted(
        (directory / "figures").glob("*.png"),
        key=lambda path: (ranks.get(path.stem, len(ranks)), path),
    )
    first_link, *other_links = map(copy_figure, paths)
    details = f"<summary>The other figures</summary>\n\n{'\n'.join(other_links)}\n"
    return f"{text}\n{first_link}\n<details>{details}</details>\n"


def main(directory: Path) -> None:
    claims_by_experiment = {
        name: list(csv.DictReader((directory / name / "claims.csv").read_text().splitlines()))
        for name in catalog.list_options("experiment")
    }
    (DOCS / "figures").mkdir(exist_ok=True)
    for path in (DOCS / "figures").glob("*.png"):
        path.unlink()
    introduction, sections = INTRODUCTION, ""
    for name, claims in claims_by_experiment.items():
        true_count = sum(claim["holds"] == "true" for claim in claims)
        introduction += format_table_row(f"[{name}](#{name})", true_count, len(claims) - true_count)
        sections += build_section(name, directory / name, claims)
    (DOCS / "reproductions.md").write_text(introduction + sections)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
