"""What a chart shows, and whether that meets its target."""

from dataclasses import dataclass

from .page import Figure


@dataclass(frozen=True)
class Bar:
    """Only our own bars are held to the target."""

    label: str
    figure: Figure
    is_ours: bool = False


@dataclass(frozen=True)
class Limit:
    """The most that a figure may be. A strict limit must not be reached."""

    value: float
    words: str
    is_strict: bool = False

    def admits(self, value: float) -> bool:
        # A limit is a product of decimals, which binary fractions miss by a little.
        room = round(self.value - value, 9)
        return room > 0 if self.is_strict else room >= 0


@dataclass(frozen=True)
class Panel:
    """One measure, on a scale of its own. `name` stands for it in a verdict."""

    name: str
    title: str
    bars: list[Bar]
    limit: Limit | None = None

    @property
    def is_missed(self) -> bool:
        ours = [bar.figure.value for bar in self.bars if bar.is_ours]
        return self.limit is not None and not all(map(self.limit.admits, ours))


@dataclass(frozen=True)
class Chart:
    """The file NAME.svg."""

    name: str
    title: str
    panels: list[Panel]

    @property
    def verdict(self) -> str:
        missed = [panel.name for panel in self.panels if panel.is_missed]
        if not missed:
            return "met"
        return "missed" if len(self.panels) == 1 else f"missed: {'; '.join(missed)}"
