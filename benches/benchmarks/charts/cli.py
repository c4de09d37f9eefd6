"""The command line of benches/charts."""

import argparse
import sys
from pathlib import Path

from . import svg
from .chart import Chart
from .page import BadTable, paste, table_with
from .targets import others, targets

DOCS = Path(__file__).resolve().parents[3] / "docs/internals"
PAGE, CHARTS = DOCS / "benchmarks.md", DOCS / "charts"


def main() -> int:
    arguments = _parse()
    try:
        page = _read(PAGE)
        for output in arguments.outputs:
            try:
                page = paste(_read(output), page, arguments.keep_other_rows)
            except BadTable as error:
                raise BadTable(f"{output}: {error}") from error
        return _write(_files(page), arguments.check)
    except (BadTable, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


def _files(page: str) -> dict[Path, str]:
    """The page and its charts, as they should be."""
    judged = targets(page)
    files = {PAGE: _with_verdicts(page, judged)}
    for chart in [*judged, *others(page)]:
        if f"](charts/{chart.name}.svg)" not in page:
            raise BadTable(f"the page does not show charts/{chart.name}.svg")
        files[CHARTS / f"{chart.name}.svg"] = svg.draw(chart)
    return files


def _with_verdicts(page: str, charts: list[Chart]) -> str:
    table = table_with("Target", page)
    if len(table.rows) != len(charts):
        raise BadTable(f"the table of targets has {len(table.rows)} rows, and needs {len(charts)}")
    lines = table.text.splitlines(keepends=True)[:2]
    for cells, chart in zip(table.rows, charts, strict=True):
        lines.append(f"| {' | '.join([*cells[:2], chart.verdict])} |\n")
    return page.replace(table.text, "".join(lines))


def _write(files: dict[Path, str], only_check: bool) -> int:
    stale = [path for path, text in files.items() if not path.exists() or _read(path) != text]
    if only_check:
        sys.stderr.writelines(
            f"error: {path} does not match the tables; run benches/charts\n" for path in stale
        )
        return 1 if stale else 0
    CHARTS.mkdir(exist_ok=True)
    for path in stale:
        path.write_text(files[path], encoding="utf-8")
        print(f"wrote {path}")
    return 0


def _read(path: Path) -> str:
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    return text if text.endswith("\n") else f"{text}\n"


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="benches/charts",
        description="Draw the charts from docs/internals/benchmarks.md, and write its verdicts.",
        epilog="Exit codes: 0 done; 1 --check found a stale file; 2 a table is wrong, so nothing is written.",
    )
    add = parser.add_argument
    add(
        "outputs",
        nargs="*",
        type=Path,
        metavar="OUTPUT",
        help="of a benchmark; its tables replace the page's",
    )
    add("--keep-other-rows", action="store_true", help="replace only the rows given, as after --only")
    add("--check", action="store_true", help="write nothing, and fail if a chart or a verdict is stale")
    return parser.parse_args()
