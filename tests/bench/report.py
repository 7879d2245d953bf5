"""Turns the benchmark's measurements into ratios, text and a plot."""

import statistics
from dataclasses import dataclass
from html import escape

from jobs import MODELS, Figures

# For each side of a comparison, its figures in each round.
Rounds = dict[str, list[Figures]]


def series(rounds: Rounds, side: str, figure: str) -> list[float]:
    return [figures[figure] for figures in rounds[side]]


def median(rounds: Rounds, side: str, figure: str) -> float:
    return statistics.median(series(rounds, side, figure))


def fastest(rounds: Rounds, program: str) -> str:
    """The program's best layout, among those that took part in every round so far."""
    sides = [side for side in rounds if side.startswith(program)]
    return max(sides, key=lambda side: (len(rounds[side]), median(rounds, side, "tokens/s")))


def spread(values: list[float]) -> str:
    digits = 0 if min(values) >= 1000 else 1 if min(values) >= 20 else 2
    middle, low, high = (f"{pick(values):,.{digits}f}" for pick in (statistics.median, min, max))
    return middle if len(values) == 1 else f"{middle} ({low}-{high})"


@dataclass
class Ratio:
    """One figure over another, round by round."""

    name: str
    values: list[float]
    is_plotted: bool = False
    quiet: list[float] | None = None  # The same for each run's fastest step.

    def __str__(self) -> str:
        quiet = f"; fastest steps {spread(self.quiet)}" if self.quiet else ""
        return f"  => {self.name:42} {spread(self.values)}{quiet}"


def ratios(part: str, rounds: Rounds) -> list[Ratio]:
    def over(above: str, below: str, figure: str, scale: float = 1) -> list[float]:
        pairs = zip(rounds[above], rounds[below], strict=True)
        return [scale * a[figure] / b[figure] for a, b in pairs]

    def speed(name: str, above: str, below: str, scale: float = 1) -> Ratio:
        """anygrid beside itself: one side's operations a second over another's."""
        values, quiet = (over(above, below, rate, scale) for rate in ("GFLOP/s", "best GFLOP/s"))
        return Ratio(name, values, quiet=quiet)

    def memory(ours: str, theirs: str) -> Ratio:
        """Over PyTorch's least with as many processes, since each replica has its own weights."""
        least = min(
            median(rounds, side, "MiB")
            for side in rounds
            if side.endswith(theirs) and "PyTorch" in side
        )
        sizes = series(rounds, f"anygrid, {ours}", "MiB")
        return Ratio(f"memory over PyTorch's, {ours}", [size / least for size in sizes])

    if part in MODELS:
        gains = over(fastest(rounds, "anygrid"), fastest(rounds, "PyTorch"), "tokens/s")
        return [
            Ratio(f"train {part}", gains, is_plotted=True),
            memory("threads", "threads"),
            memory("ranks", "DDP"),
            speed("exact mode's step time", "anygrid, ranks", "exact, ranks"),
        ]
    if part == "first_step":
        return [Ratio("first step of 135m", over("PyTorch", "anygrid", "first step s"), True)]
    if part == "generate":
        return [Ratio("generate with 135m", over("anygrid", "transformers", "tokens/s"), True)]
    if part == "checkpoint":
        names = {
            "save s": "save with sync",
            "load s": "load on another grid",
            "stall s": "stall of a background save",
        }
        return [
            Ratio(name, over("DCP", "anygrid", figure), is_plotted=True)
            for figure, name in names.items()
        ]
    if part == "scaling":
        grids = [side for side in rounds if side != "one core"]
        return [speed(f"{grid} over twice one core", grid, "one core", 0.5) for grid in grids]
    if part == "context":
        return [
            speed("--cp=2 over twice one core", "--cp=2", "one core", 0.5),
            Ratio(
                "a rank's share of the activations", over("--cp=2", "one core", "activation MiB")
            ),
        ]
    if part == "expert_ranks":
        return [
            speed("--ep=2 over twice one core", "--ep=2", "one core", 0.5),
            Ratio("a rank's share of the experts", over("--ep=2", "one core", "expert MiB")),
        ]
    if part == "many_datasets":
        few, many = rounds
        fewer = over(few, many, "datasets")[0]
        return [
            Ratio(f"{verb}: time for each dataset", over(many, few, f"{verb} s", fewer))
            for verb in ("save", "load")
        ]
    if part == "packing":
        few, many = rounds
        return [Ratio("memory with 10 x the rows", over(many, few, "MiB"))]
    if part == "growth":
        return [
            speed(f"{side}: time for each operation", "base", side)
            for side in rounds
            if side != "base"
        ]
    return []


def text(part: str, rounds: Rounds) -> str:
    lines = [f"{part}: median (least-most)"]
    for side, results in rounds.items():
        figures = (f"{spread(series(rounds, side, figure))} {figure}" for figure in results[0])
        lines.append(f"  {side:36} {';  '.join(figures)}")
    return "\n".join([*lines, *map(str, ratios(part, rounds))])


def plot(results: dict[str, Rounds]) -> str:
    """An SVG of our speed over PyTorch's: a bar to the median, a whisker over the rounds."""
    bars = [
        ratio
        for part, rounds in results.items()
        for ratio in ratios(part, rounds)
        if ratio.is_plotted
    ]
    left, width, top, pitch = 200, 460, 44, 32
    largest = int(max((max(bar.values) for bar in bars), default=1)) + 1
    bottom = top + pitch * len(bars)

    def x(value: float) -> float:
        return round(left + width * value / largest, 1)

    def label(at: float, y: float, words: str, anchor: str) -> str:
        return f'<text x="{at}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'

    shapes = [label(12, 24, "Speed over PyTorch's best: median and range of the rounds", "start")]
    for tick in range(0, largest + 1, 1 + largest // 12):
        shapes.append(f'<path d="M{x(tick)} {top}V{bottom}" stroke="#ccc"/>')
        shapes.append(label(x(tick), bottom + 18, f"{tick}x", "middle"))
    for row, bar in enumerate(bars):
        y, middle = top + pitch * row + pitch // 2, statistics.median(bar.values)
        shapes += [
            label(left - 10, y + 5, bar.name, "end"),
            f'<path d="M{left} {y}H{x(middle)}" stroke="#7fb0d8" stroke-width="20"/>',
            f'<path d="M{x(min(bar.values))} {y}H{x(max(bar.values))}" stroke="#123"/>',
            label(x(max(bar.values)) + 8, y + 5, f"{middle:.2f}", "start"),
        ]
    size = f'width="{left + width + 60}" height="{bottom + 30}"'
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([opening, f'<rect {size} fill="#fff"/>', *shapes, "</svg>\n"])
