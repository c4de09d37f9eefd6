"""Markdown tables: finding them, reading their figures and replacing them."""

import re
from dataclasses import dataclass

# The soak prints these lines under its table, and they are replaced with it.
TOTALS = r"\n(?:(?:Changes|Right|Abandoned): .*\n)+"
TABLE = re.compile(rf"^\|.*\|\n\|[-:| ]+\|\n(?:\|.*\|\n)*(?:{TOTALS})?", re.MULTILINE)
NUMBER = r"(\d[\d,]*(?:\.\d+)?)"
FIGURE = re.compile(rf"{NUMBER}(?: \({NUMBER}\N{{EN DASH}}{NUMBER}\))?(?: (B|MiB|ms|s)\b)?")


class BadTable(Exception):
    """A table, row or figure is not where it should be."""


@dataclass(frozen=True)
class Figure:
    """What a cell starts with, such as `0.84`, with its range or its unit if it has one."""

    value: float
    low: float
    high: float
    unit: str
    text: str


@dataclass(frozen=True)
class Table:
    """Its head says which benchmark printed it, and a row's first cell names the row."""

    text: str

    @property
    def head(self) -> list[str]:
        return _cells(self.text.splitlines()[0])

    @property
    def rows(self) -> list[list[str]]:
        return [_cells(line) for line in self.text.splitlines()[2:] if line.startswith("|")]

    def figure(self, row: str, column: str) -> Figure:
        found = [cells for cells in self.rows if cells[0] == row]
        if len(found) != 1:
            raise BadTable(
                f'the table with "{self.head[1]}" has {len(found)} rows named "{row}", and needs one'
            )
        return read_figure(dict(zip(self.head, found[0], strict=False)).get(column, ""), f"{row}, {column}")


def read_figure(cell: str, place: str) -> Figure:
    if not (match := FIGURE.match(cell)):
        raise BadTable(f'{place}: "{cell}" is no figure')
    value, low, high = (float((text or match[1]).replace(",", "")) for text in match.groups()[:3])
    return Figure(value, low, high, match[4] or "", match[0])


def tables(markdown: str) -> list[Table]:
    return [Table(text) for text in TABLE.findall(markdown)]


def table_with(column: str, page: str) -> Table:
    found = [table for table in tables(page) if column in table.head]
    if len(found) != 1:
        raise BadTable(f'the page has {len(found)} tables with the column "{column}", and needs one')
    return found[0]


def paste(output: str, page: str, keep_other_rows: bool) -> str:
    """Puts each table of a benchmark's output in the place of the page's table with the same head."""
    if not tables(output):
        raise BadTable("it holds no table")
    for new in tables(output):
        old = next((table for table in tables(page) if table.head == new.head), None)
        if old is None:
            raise BadTable(f"the page has no table with the head {new.text.splitlines()[0]}")
        page = page.replace(old.text, _with_rows(old, new) if keep_other_rows else new.text)
    return page


def _with_rows(old: Table, new: Table) -> str:
    """Rows whose names agree up to a colon are measured together, and so are replaced together."""
    groups, fresh = _groups(old), _groups(new)
    for name, lines in fresh.items():
        if name not in groups or (len(groups[name]) != len(lines) and not name.endswith(":")):
            raise BadTable(f'the rows named "{name}" do not match the page\'s; paste the whole table')
    head = old.text.splitlines(keepends=True)[:2]
    return "".join([*head, *(line for lines in (groups | fresh).values() for line in lines)])


def _groups(table: Table) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for cells, line in zip(table.rows, table.text.splitlines(keepends=True)[2:], strict=False):
        groups.setdefault("".join(cells[0].partition(":")[:2]), []).append(line)
    return groups


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip()[1:-1].split("|")]
