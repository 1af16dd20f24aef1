"""The quality benchmark's results, as a Markdown table and as a plot in SVG."""

import math
from dataclasses import dataclass
from html import escape
from statistics import fmean

from tools.benchmarks.chart import COLOURS, text
from tools.benchmarks.corpus import KINDS
from tools.benchmarks.targets import IK, LATHE, LLAMA

PANEL, LEFT, RIGHT, TOP, BOTTOM, HEIGHT = 440, 56, 110, 76, 46, 400
INKS = {LATHE: COLOURS[LATHE], LLAMA: COLOURS[IK]}  # The bars' grey is too faint for points.


@dataclass(frozen=True)
class Result:
    size: int
    kl: dict[str, float]  # By kind of text.


@dataclass(frozen=True)
class Row:
    engine: str
    name: str  # A format, or the recipe of llama.cpp's whose size it has.
    calibration: str  # "text", "auto" or "none".
    result: Result
    peer: Result | None = None

    def cell(self, kind: str) -> str:
        kl = self.result.kl[kind]
        if self.peer is None or self.peer.kl[kind] <= 0:
            return f"{kl:.4f}"
        return f"{kl:.4f} ({round(100 * (kl / self.peer.kl[kind] - 1)):+}%)"


def table(models: dict[str, list[Row]]) -> str:
    header = ["Model", "Size of", "Quantizer", "Calibration", "MB", *map(str.title, KINDS)]
    lines = [header, ["---"] * len(header)]
    for model, rows in models.items():
        for index, row in enumerate(rows):
            names = ["" if index else model, row.name, row.engine, row.calibration]
            lines.append([*names, f"{row.result.size / 1e6:.1f}", *map(row.cell, KINDS)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def marker(x: float, y: float, engine: str, calibration: str) -> str:
    ink = INKS[engine]
    paint = f'stroke="{ink}" stroke-width="1.5" fill="{"none" if calibration == "none" else ink}"'
    if calibration == "auto":
        return f'<path d="M{x:.1f} {y - 5:.1f}l4.5 8h-9z" {paint}/>'
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4" {paint}/>'


def panel(left: int, model: str, rows: list[Row]) -> list[str]:
    sizes = [row.result.size / 1e6 for row in rows]
    kls = [math.log10(max(fmean(row.result.kl.values()), 1e-6)) for row in rows]
    margin = 0.08 * (max(sizes) - min(sizes)) or 0.1 * sizes[0]
    low, high = min(sizes) - margin, max(sizes) + margin
    least, most = min(kls) - 0.2, max(kls) + 0.2
    right, bottom = left + PANEL - RIGHT, HEIGHT - BOTTOM

    def x(size: float) -> float:
        return left + LEFT + (size - low) / (high - low) * (right - left - LEFT)

    def y(kl: float) -> float:
        return bottom - (kl - least) / (most - least) * (bottom - TOP)

    parts = [text(left + LEFT, TOP - 10, model, 'font-weight="bold"')]
    for tick in (digit * 10.0**power for power in range(-6, 2) for digit in (1, 2, 5)):
        if least <= math.log10(tick) <= most:
            at = y(math.log10(tick))
            parts.append(f'<path d="M{left + LEFT} {at:.1f}H{right}" stroke="#e4e7eb"/>')
            parts.append(text(left + LEFT - 6, at + 4, f"{tick:g}", 'text-anchor="end"'))
    steps = (digit * 10.0**power for power in range(-3, 6) for digit in (1, 2, 5))
    step = next(step for step in steps if (high - low) / step <= 6)
    for count in range(math.ceil(low / step), math.floor(high / step) + 1):
        parts.append(
            text(x(count * step), bottom + 16, f"{count * step:g}", 'text-anchor="middle"')
        )
    parts.append(text(x((low + high) / 2), bottom + 34, "File size, MB", 'text-anchor="middle"'))

    # One label for each name, beside its highest point, and moved down clear of the others.
    taken: list[tuple[float, float]] = []
    named = set()
    for row, size, kl in sorted(zip(rows, sizes, kls, strict=True), key=lambda point: -point[2]):
        parts.append(marker(x(size), y(kl), row.engine, row.calibration))
        if row.name in named:
            continue
        named.add(row.name)
        at = max([y(kl), *(above + 11 for start, above in taken if abs(start - x(size)) < 90)])
        taken.append((x(size), at))
        parts.append(text(x(size) + 8, at + 3, row.name, 'font-size="10"'))
    return parts


def plot(models: dict[str, list[Row]]) -> str:
    """A panel for each model, and a point for each row."""
    title = "Mean KL divergence from BF16 over the four kinds of text; lower is better"
    width = PANEL * max(len(models), 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {HEIGHT}" width="{width}" '
        'font-family="sans-serif" font-size="12" fill="#24292f">',
        f'<title>{escape(title)}</title><rect width="100%" height="100%" rx="6" fill="#fff"/>',
        text(12, 22, title, 'font-weight="bold"'),
    ]
    legend = [
        (LATHE, "text", "lathe, calibrated"),
        (LATHE, "auto", "lathe, on its own text"),
        (LATHE, "none", "lathe, uncalibrated"),
        (LLAMA, "text", "llama.cpp, calibrated"),
        (LLAMA, "none", "llama.cpp, uncalibrated"),
    ]
    for index, (engine, calibration, label) in enumerate(legend):
        x = 18 + 165 * index
        parts += [marker(x, 38, engine, calibration), text(x + 10, 42, label)]
    for index, (model, rows) in enumerate(models.items()):
        parts += panel(PANEL * index, model, rows) if rows else []
    return "\n".join([*parts, "</svg>\n"])
