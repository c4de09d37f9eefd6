"""A run's figures as Markdown."""

from dataclasses import dataclass

from benchmarks.harness.command import spread
from benchmarks.harness.traffic import CONNECTIONS

from .measure import Row, Settings, Table


@dataclass(frozen=True)
class Report:
    """Everything that a run found. `--json` writes it as it is."""

    machine: str
    versions: dict[str, str]
    quick: bool
    settings: Settings
    tables: list[Table]

    def markdown(self) -> str:
        settings = self.settings
        lines = [
            f"{self.machine}. {', '.join(f'{name} {version}' for name, version in self.versions.items())}.",
            f"One pinned worker each, HTTP/1.1, {CONNECTIONS} keep-alive connections, a 1 KiB answer.",
            f"Median (range) of {settings.rounds} round{'' if settings.rounds == 1 else 's'} of "
            f"{settings.length}. Latency at {settings.rate:,} requests a second.",
        ]
        if self.quick:
            lines.append(
                "**A quick run shows that the benchmark works. It is too short to compare anything.**"
            )
        for table in self.tables:
            lines += [
                f"\n### {table.scenario}\n\n{table.summary}\n",
                f"| Proxy | CPU, share of {table.baseline} | CPU per request, µs "
                "| p50, µs | p99, µs | PSS, MiB |",
                "|---|--:|--:|--:|--:|--:|",
                *(_line(row, table) for row in table.rows),
            ]
        return "\n".join(lines)


def _line(row: Row, table: Table) -> str:
    cells = [
        row.name,
        "1" if row.name == table.baseline else spread(row.cpu_ratio, 2),
        spread(row.cpu_microseconds, 1),
        spread(row.p50_microseconds, 0),
        spread(row.p99_microseconds, 0),
        "" if row.pss_bytes is None else f"{row.pss_bytes / 2**20:.1f}",
    ]
    return f"| {' | '.join(cells)} |"
