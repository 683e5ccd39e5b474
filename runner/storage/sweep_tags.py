"""The tag that records which sweep a run belongs to, and its stored form."""

from collections.abc import Iterable
from typing import NamedTuple


class SweepTag(NamedTuple):
    """Stored as `NAME` or `EXPERIMENT/NAME`, followed by `+` if `widened`."""

    #: Empty for a command without `experiment`.
    experiment: str
    name: str
    #: Whether overrides swept a further key, so that the experiment's figures do not apply.
    widened: bool = False

    @classmethod
    def parse(cls, text: str) -> SweepTag:
        """Invert `format`."""
        experiment, separator, name = text.removesuffix("+").partition("/")
        return cls(experiment, name, text.endswith("+")) if separator else cls("", text)

    def format(self) -> str:
        """Return the stored form."""
        return f"{self.label}+" if self.widened else self.label

    @property
    def label(self) -> str:
        return f"{self.experiment}/{self.name}" if self.experiment else self.name


def format_tags(tags: Iterable[SweepTag]) -> list[str]:
    """Return the distinct stored forms of `tags`, sorted."""
    return sorted({tag.format() for tag in tags})
