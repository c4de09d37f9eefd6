"""A chart as horizontal bars. It has its own background, so it can be read on a page of any colour."""

from html import escape

from .chart import Bar, Chart, Panel

WIDTH, MARGIN = 800, 16
# Labels end left of the bars, and figures stand in a column right of them.
BARS_FROM, BARS_WIDTH = 300, 310
ROW, BAR = 22, 14
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title { font-size: 15px } .title, .measure, .ours text { font-weight: 600 }
.page { fill: #fff; stroke: #d0d7de } .peer rect { fill: #afb8c1 } .ours rect { fill: #4c9aff }
.range { stroke: #1f2328 } .line { stroke: #b34700; stroke-width: 2; stroke-dasharray: 5 3 }
.target { fill: #b34700 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .page { fill: #0d1117; stroke: #30363d } .range { stroke: #e6edf3 }
  .peer rect { fill: #57606a } .ours rect { fill: #1f6feb }
  .line { stroke: #ffa657 } .target { fill: #ffa657 }
}
"""


def draw(chart: Chart) -> str:
    parts, y = [_text(MARGIN, 28, chart.title, "title")], 40
    for panel in chart.panels:
        parts += _panel(panel, y)
        y += ROW * (len(panel.bars) + 1) + 14
    size = f'width="{WIDTH}" height="{y}" viewBox="0 0 {WIDTH} {y}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img" aria-labelledby="title desc">',
        f'<title id="title">{escape(chart.title)}</title>',
        f'<desc id="desc">{escape(" ".join(map(_describe, chart.panels)))}</desc>',
        f"<style>{STYLE}</style>",
        f'<rect class="page" x="0.5" y="0.5" width="{WIDTH - 1}" height="{y - 1}" rx="6"/>',
        *parts,
        "</svg>",
    ]
    return "\n".join(lines) + "\n"


def _panel(panel: Panel, top: int) -> list[str]:
    limit = panel.limit
    scale = BARS_WIDTH / (max(*(bar.figure.high for bar in panel.bars), limit.value if limit else 0) or 1)
    parts = [_text(MARGIN, top + 16, panel.title, "measure")]
    parts += [_bar(bar, top + ROW * number + ROW // 2, scale) for number, bar in enumerate(panel.bars, 1)]
    if limit:
        x, height = BARS_FROM + limit.value * scale, ROW * len(panel.bars)
        parts.append(f'<path class="line" d="M{x:.1f} {top + ROW - 2}v{height + 4}"/>')
        parts.append(_text(WIDTH - MARGIN, top + 16, _target(panel), "target", "end"))
    return parts


def _bar(bar: Bar, y: int, scale: float) -> str:
    figure = bar.figure
    length = max(figure.value * scale, 1)
    parts = [
        _text(BARS_FROM - 8, y + 4, bar.label, anchor="end"),
        f'<rect x="{BARS_FROM}" y="{y - BAR // 2}" width="{length:.1f}" height="{BAR}"/>',
        _text(BARS_FROM + BARS_WIDTH + 12, y + 4, figure.text),
    ]
    if figure.low < figure.high:
        low, high = (f"{BARS_FROM + end * scale:.1f}" for end in (figure.low, figure.high))
        parts.append(f'<path class="range" d="M{low} {y - 4}v8M{low} {y}H{high}M{high} {y - 4}v8"/>')
    return f'<g class="{"ours" if bar.is_ours else "peer"}">{"".join(parts)}</g>'


def _text(x: float, y: int, text: str, style: str = "", anchor: str = "") -> str:
    extra = (f' class="{style}"' if style else "") + (f' text-anchor="{anchor}"' if anchor else "")
    return f'<text x="{x:.0f}" y="{y}"{extra}>{escape(text)}</text>'


def _describe(panel: Panel) -> str:
    bars = "; ".join(f"{bar.label}: {bar.figure.text}" for bar in panel.bars)
    return f"{panel.title}. {bars}." + (f" {_target(panel)}." if panel.limit else "")


def _target(panel: Panel) -> str:
    return f"Target: {panel.limit.words} ({'missed' if panel.is_missed else 'met'})" if panel.limit else ""
