"""Which figures each chart shows, and the limits that the page's first table puts in words."""

from dataclasses import replace

from .chart import Bar, Chart, Limit, Panel
from .page import BadTable, Table, read_figure, table_with

PEERS = ("NGINX", "HAProxy", "H2O")
LUA = "NGINX with Lua"
LIGHT_LUA = "NGINX with light Lua"
PSS = "PSS, MiB"
# The most that each may take of each peer's CPU.
PROTOCOLS = {
    "HTTP/1.1 over TLS": 1,
    "HTTP/2 over TLS": 0.9,
    "A new connection for each request": 0.9,
    "A full TLS handshake for each request": 1,
    "1 MiB bodies": 1,
}


def targets(page: str) -> list[Chart]:
    """In the order of the page's first table."""
    scale = table_with("Compared with", page)
    compared = [
        _plain(page),
        _latency(page),
        _nginx_conf(page),
        _protocols(page),
        _products(page),
        _modules(page),
    ]
    return [*compared, _zones(scale), _rules(scale), _idle(scale)]


def others(page: str) -> list[Chart]:
    charts = []
    for name, title, baseline, ours in (
        ("cache", "Cache hits", "NGINX with proxy_cache", "Phasegate"),
        ("fallback", "Fallback", "Phasegate proxying", "Phasegate falling back"),
    ):
        column = f"CPU, share of {baseline}"
        charts.append(Chart(name, title, [_column("CPU", table_with(column, page), column, None, ours)]))
    return charts


def _plain(page: str) -> Chart:
    cpu = "CPU, share of NGINX"
    panel = _column("CPU", table_with(cpu, page), cpu, Limit(0.72, "at most 0.72"))
    return Chart("plain", "HTTP/1.1 keep-alive, 1 KiB answers", [panel])


def _latency(page: str) -> Chart:
    table, row = table_with("Under heavy load", page), "p99 at that rate, share of NGINX's"
    bars = [Bar(proxy, table.figure(row, proxy), proxy == "Phasegate") for proxy in ("Phasegate", "NGINX")]
    panel = Panel("p99", "p99, share of NGINX's", bars, Limit(0.75, "at most 0.75"))
    return Chart("latency", "Latency at 80% of NGINX's highest rate", [panel])


def _nginx_conf(page: str) -> Chart:
    column = "Share of NGINX on the same file"
    table, limit = table_with(column, page), Limit(0.9, "at most 0.9")
    panels = [
        Panel(_name(work), _title(work), [Bar("Share of NGINX", table.figure(work, column), True)], limit)
        for work, _ in table.rows
    ]
    return Chart("nginx-conf", "Phasegate's CPU per request on the same nginx.conf", panels)


def _protocols(page: str) -> Chart:
    table = table_with("Share of H2O", page)
    panels = []
    for work, most in PROTOCOLS.items():
        bars = [Bar(f"Share of {peer}", table.figure(work, f"Share of {peer}"), True) for peer in PEERS]
        panels.append(Panel(_name(work), work, bars, Limit(most, f"at most {most} of each")))
    return Chart("protocols", "Phasegate's CPU per request on other protocols", panels)


def _products(page: str) -> Chart:
    cpu = f"CPU, share of {LIGHT_LUA}"
    table = table_with(cpu, page)
    panels = [
        _column("CPU", table, cpu, Limit(0.55, "at most 0.55")),
        _column("memory", table, PSS, Limit(0.45 * table.figure(LIGHT_LUA, PSS).value, "at most 0.45 of it")),
    ]
    return Chart("products", "Five products in 1,000 zones", panels)


def _modules(page: str) -> Chart:
    column, unused = "Instructions, share of none built in", "130 built in, none used"
    table = table_with(column, page)
    rows = (unused, "None built in", "None built in, again as control")
    bars = [Bar(row, table.figure(row, column), row == unused) for row in rows]
    return Chart("modules", "Unused modules", [Panel("instructions", column, bars, Limit(1.01, "within 1%"))])


def _zones(scale: Table) -> Chart:
    """A panel for each row. Its unit and what it is compared with say which target holds."""
    fixed = {
        "s": Limit(3, "at most 3 s"),
        "ms": Limit(100, "at most 100 ms"),
        "one zone": Limit(1.1, "within 10%"),
    }
    panels, judged = [], set()
    for measure, bars in _measures(scale, "100,000 zones"):
        kind = bars[0].figure.unit or bars[-1].label
        limit = None if "last good copies" in measure else fixed.get(kind)
        if kind == "MiB" and bars[-1].label == LUA:
            limit = Limit(bars[-1].figure.value / 2, "under half", is_strict=True)
        if limit:
            judged.add(kind)
        panels.append(Panel(measure, _title(measure), bars, limit))
    if missing := sorted({*fixed, "MiB"} - judged):
        raise BadTable(f"100,000 zones: no row can be held to the target for {' or '.join(missing)}")
    return Chart("zones", "100,000 zones", panels)


def _rules(scale: Table) -> Chart:
    work, limit = "1,000 rules, 1,000,000 networks", Limit(2, "under twice", is_strict=True)
    panels = [
        Panel(measure, measure, [bars[0], replace(bars[-1], label="With 10 rules and 10 networks")], limit)
        for measure, bars in _measures(scale, work)
    ]
    return Chart("rules", work, panels)


def _idle(scale: Table) -> Chart:
    panels = []
    for measure, bars in _measures(scale, " idle connections"):
        if bars[-1].label != "HAProxy":
            raise BadTable(f"idle connections: {measure} is not compared with HAProxy")
        panels.append(
            Panel(measure, _title(measure), bars, Limit(bars[-1].figure.value, "at most HAProxy's"))
        )
    return Chart("idle", "Idle connections", panels)


def _column(name: str, table: Table, column: str, limit: Limit | None, ours: str = "Phasegate") -> Panel:
    """A bar for each proxy in a table of benches/run."""
    table.figure(ours, column)
    proxies = [cells[0] for cells in table.rows if not cells[0].startswith("The origin")]
    bars = [Bar(it.replace("a second copy as ", ""), table.figure(it, column), it == ours) for it in proxies]
    return Panel(name, column, bars, limit)


def _measures(scale: Table, work: str) -> list[tuple[str, list[Bar]]]:
    """Reads the rows of benches/scale that have the form `WORK: MEASURE | FIGURE | FIGURE for OTHER`."""
    measures = []
    for cells in scale.rows:
        name, ours, compared = [*cells, "", ""][:3]
        if measure := name.partition(f"{work}: ")[2]:
            bars = [Bar("Phasegate", read_figure(ours, name), True)]
            if compared:
                bars.append(Bar(compared.partition(" for ")[2], read_figure(compared, name)))
            if bars[0].figure.unit != bars[-1].figure.unit:
                raise BadTable(f'{name}: "{ours}" and "{compared}" have different units')
            measures.append((measure, bars))
    if not measures:
        raise BadTable(f'the table of benches/scale has no row for "{work.strip()}"')
    return measures


def _name(work: str) -> str:
    """As it stands in the middle of a verdict."""
    return f"a {work[2:]}" if work.startswith("A ") else work


def _title(measure: str) -> str:
    return (measure[0].upper() + measure[1:]).replace("`", "")
