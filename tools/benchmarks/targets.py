"""The speeds that lathe aims for, and the table that holds measurements against them."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from tools.benchmarks.engines import Figures
from tools.benchmarks.make_model import TYPES
from tools.benchmarks.shapes import FAMILY_SHAPES, Latent

# For each engine, its figures in each round. An engine that failed has no rounds.
type Rounds = dict[str, list[Figures]]

LATHE, LLAMA, IK = ENGINES = "lathe", "llama.cpp", "ik_llama.cpp"
STARTS = {
    "cold": "cold cache",
    "warm": "warm cache",
    "artifact": "artifact",
    "runner": "artifact in lathe-run",
}
LAUNCH_SECONDS = {"cold": 3.0, "artifact": 0.15, "runner": 0.15}
COMPILE_SECONDS = 5


@dataclass(frozen=True)
class Targets:
    """Multiples of the faster peer's speed, unless the name says otherwise. The rest are 1."""

    prefill: dict[str, float]
    prefill_over_llama: dict[str, float]
    decode: dict[str, float]
    bandwidth_share: dict[str, float]  # Of decode. The rest have none.
    most_steps: dict[int, float]  # What a step of so many rows may cost, in steps of one.


WIDE_RECIPES = ["q4_0", "q4_k_m", "q8_0", "q6_k", "iq4_xs", "bf16"]
NARROW_RECIPES = [name for name, kind in TYPES.items() if 8 * kind.size < 4 * kind.weights]
UNCOMPRESSED = [name for name, shape in FAMILY_SHAPES.items() if not isinstance(shape, Latent)]
VNNI = Targets(
    prefill={"q4_0": 1.45, "q4_k_m": 1.45, "bf16": 1.15, "depth": 1.6, "135m": 1.3, "v3": 1.5}
    | dict.fromkeys(["q8_0", "q6_k", "iq4_xs", "q2_k", *UNCOMPRESSED], 1.3),
    prefill_over_llama={"q4_0": 2.4, "q4_k_m": 2.4},
    decode={"depth": 1.6, "135m": 1.3} | dict.fromkeys(NARROW_RECIPES, 1.25),
    bandwidth_share=dict.fromkeys(WIDE_RECIPES, 0.9) | dict.fromkeys(FAMILY_SHAPES, 0.85),
    most_steps={4: 1.15, 8: 1.45},
)
AVX2 = Targets(
    prefill={"q4_0": 1.4, "q4_k_m": 1.1, "depth": 1.2, "135m": 1.15}
    | dict.fromkeys(UNCOMPRESSED, 1.05),
    prefill_over_llama={"q4_0": 2.0, "q4_k_m": 1.5},
    decode={"depth": 1.6, "135m": 1.15} | dict.fromkeys(NARROW_RECIPES, 1.2),
    bandwidth_share=dict.fromkeys(WIDE_RECIPES, 0.85) | dict.fromkeys(FAMILY_SHAPES, 0.8),
    most_steps={4: 1.8, 8: 3.3},
)


@dataclass(frozen=True)
class Line:
    case: str
    measured: Figures  # By engine.
    figure: str = ""
    target: str = ""
    holds: bool | None = None  # None if a peer is missing.

    def cells(self) -> list[str]:
        values = (self.measured.get(engine, 0) for engine in ENGINES)
        numbers = [f"{x:.0f}" if x >= 100 else f"{x:.3g}" if x else "" for x in values]
        verdict = {True: "yes", False: "**no**", None: "no peer"}[self.holds]
        return [self.case, *numbers, self.figure, self.target, verdict]


def medians(rounds: Rounds, key: str) -> Figures:
    """By engine. Variants, such as "ik_llama.cpp -rtr 1", count as the engine at its best."""
    best: Figures = {}
    for variant, figures in rounds.items():
        if figures and key in figures[0]:
            engine = variant.split()[0]
            median = statistics.median(each[key] for each in figures)
            best[engine] = max(best.get(engine, 0), median)
    return best


def faster_peer(rates: Figures) -> float:
    return max(rates.get(LLAMA, 0), rates.get(IK, 0))


def prefill_line(name: str, label: str, rounds: Rounds, targets: Targets) -> Line:
    rates, least = medians(rounds, "prefill"), targets.prefill.get(name, 1)
    over_llama = targets.prefill_over_llama.get(name)
    target = f"{least:.2f}" + (f", {over_llama:.1f} of llama.cpp" if over_llama else "")
    if not faster_peer(rates):
        return Line(f"{label}, prefill", rates, "", target)
    ratio = rates[LATHE] / faster_peer(rates)
    figure, holds = f"{ratio:.2f}", ratio >= least
    if over_llama and LLAMA not in rates:
        return Line(f"{label}, prefill", rates, figure, target, None if holds else False)
    if over_llama:
        figure += f", {rates[LATHE] / rates[LLAMA]:.2f} of llama.cpp"
        holds &= rates[LATHE] >= over_llama * rates[LLAMA]
    return Line(f"{label}, prefill", rates, figure, target, holds)


def decode_line(name: str, label: str, rounds: Rounds, targets: Targets) -> Line:
    rates, least = medians(rounds, "decode"), targets.decode.get(name, 1)
    # A ceiling is never lower than a rate that was reached.
    # Each of lathe's rounds measures its own, as the machine's speed may change between them.
    own = statistics.median(each["decode"] / each["decode_limit"] for each in rounds[LATHE])
    limit = max(rates[LATHE] / own, *rates.values())
    share, peer = rates[LATHE] / limit, faster_peer(rates)
    least_share = targets.bandwidth_share.get(name, 0)
    target = f"{least:.2f}" + (f", {least_share:.0%}" if least_share else "")
    if peer > 0.9 * limit:
        least, least_share, target = 0.95, 0, f"0.95, as a peer is at {peer / limit:.0%}"
    if not peer:
        return Line(f"{label}, decode", rates, f"{share:.0%} of bandwidth", target)
    figure = f"{rates[LATHE] / peer:.2f}, {share:.0%} of bandwidth"
    holds = rates[LATHE] >= least * peer and share >= least_share
    return Line(f"{label}, decode", rates, figure, target, holds)


def row_lines(label: str, rounds: Rounds, targets: Targets) -> Iterator[Line]:
    for rows, most in targets.most_steps.items():
        steps = statistics.median(each[f"rows_{rows}"] / each["rows_1"] for each in rounds[LATHE])
        time = {LATHE: 1e3 * medians(rounds, f"rows_{rows}")[LATHE]}
        case = f"{label}, a step of {rows} rows, ms"
        yield Line(case, time, f"{steps:.2f} steps of one", f"at most {most}", steps <= most)


def launch_lines(label: str, rounds: Rounds) -> Iterator[Line]:
    for start, how in STARTS.items():
        if LATHE not in (seconds := medians(rounds, start)):
            continue
        most = LAUNCH_SECONDS.get(start) or seconds.get(LLAMA)
        target = "at most " + ("llama.cpp's" if start == "warm" else f"{most:g} s")
        holds = seconds[LATHE] <= most if most else None
        yield Line(
            f"{label}, first token, {how}, s", seconds, f"{seconds[LATHE]:.2f} s", target, holds
        )


def compile_line(label: str, rounds: Rounds) -> Line:
    seconds = medians(rounds, "compile")
    figure, target = f"{seconds[LATHE]:.2f} s", f"under {COMPILE_SECONDS} s"
    return Line(
        f"{label}, cold compile, s", seconds, figure, target, seconds[LATHE] < COMPILE_SECONDS
    )


def memory_lines(cases: dict[str, Rounds]) -> Iterator[Line]:
    """The case that comes nearest to its bound, and all that pass theirs."""
    peaks = [
        (max(each["peak_bytes"] for each in ours), ours[0]["bound_bytes"], label)
        for label, rounds in cases.items()
        if (ours := rounds[LATHE]) and "peak_bytes" in ours[0]
    ]
    peaks.sort(key=lambda entry: entry[0] / entry[1], reverse=True)
    for rank, (peak, bound, label) in enumerate(peaks):
        if rank == 0 or peak > bound:
            case = f"{label}, peak memory, MB" + (
                f" (the tightest of {len(peaks)})" if rank == 0 else ""
            )
            figure, target = f"{peak / bound:.0%} of its bound", f"at most {bound / 1e6:.0f} MB"
            yield Line(case, {LATHE: peak / 1e6}, figure, target, peak <= bound)


def lines(cases: dict[str, Rounds], labels: dict[str, str], targets: Targets) -> Iterator[Line]:
    """In the order of `labels`."""
    measured = {name: label for name, label in labels.items() if LATHE in cases.get(name, {})}
    for name, label in measured.items():
        rounds = cases[name]
        if not rounds[LATHE]:
            yield Line(label, {}, "lathe failed", "", False)
            continue
        keys = rounds[LATHE][0]
        if "prefill" in keys:
            yield prefill_line(name, label, rounds, targets)
        if "decode" in keys:
            yield decode_line(name, label, rounds, targets)
        if "rows_1" in keys:
            yield from row_lines(label, rounds, targets)
        if "compile" in keys:
            yield compile_line(label, rounds)
        if "cold" in keys:
            yield from launch_lines(label, rounds)
    yield from memory_lines({label: cases[name] for name, label in measured.items()})
