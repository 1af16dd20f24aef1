"""Draws the engines' rates as bars, in SVG."""

from html import escape

from tools.benchmarks.targets import ENGINES, LATHE, Rounds, medians

COLOURS = dict(zip(ENGINES, ["#1f6feb", "#c4c9d0", "#7d8590"], strict=True))
LABEL_WIDTH, PANEL_WIDTH, LONGEST_BAR, TOP, BAR, GROUP = 150, 300, 240, 76, 11, 46


def text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(content)}</text>'


def bar(x: float, y: float, width: float, engine: str) -> str:
    return (
        f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{BAR - 1}" fill="{COLOURS[engine]}"/>'
    )


def draw(title: str, cases: dict[str, Rounds]) -> str:
    """A row for each case, by its label, and a panel for each phase, on a scale of its own."""
    width, height = LABEL_WIDTH + 2 * PANEL_WIDTH, TOP + GROUP * len(cases)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        'font-family="sans-serif" font-size="12" fill="#24292f">',
        f'<title>{escape(title)}</title><rect width="100%" height="100%" rx="6" fill="#fff"/>',
        text(12, 22, title, 'font-weight="bold"'),
    ]
    for index, engine in enumerate(ENGINES):
        x = LABEL_WIDTH + 100 * index
        parts += [bar(x, 33, BAR, engine), text(x + 16, 42, engine)]
    for row, label in enumerate(cases):
        parts.append(text(LABEL_WIDTH - 10, TOP + GROUP * row + 20, label, 'text-anchor="end"'))
    for panel, phase in enumerate(["prefill", "decode"]):
        left = LABEL_WIDTH + PANEL_WIDTH * panel
        parts.append(text(left, TOP - 10, f"{phase.title()}, tokens/s", 'font-weight="bold"'))
        rows = [medians(rounds, phase) for rounds in cases.values()]
        fastest = max((rate for rates in rows for rate in rates.values()), default=1)
        for row, rates in enumerate(rows):
            for engine, rate in rates.items():
                y = TOP + GROUP * row + BAR * ENGINES.index(engine)
                length = LONGEST_BAR * rate / fastest
                style = 'font-size="10"' + ' font-weight="bold"' * (engine == LATHE)
                figure = f"{rate:.{int(rate < 100)}f}"
                parts += [
                    bar(left, y, length, engine),
                    text(left + length + 4, y + 9, figure, style),
                ]
    return "\n".join([*parts, "</svg>\n"])
