"""Draws the first table of docs/performance.md: python3 -m bench.chart > docs/speed.svg"""

from dataclasses import dataclass
from html import escape
from pathlib import Path

PAGE = Path(__file__).resolve().parent.parent / "docs/performance.md"
PEER = "Own offload"
TITLE = "GreenBoost's speed over the engine's own offload, and both in tokens/s"
WIDTH, LEFT, BARS, TOP, ROW = 760, 260, 400, 44, 26


@dataclass(frozen=True)
class Bar:
    case: str
    ours: str
    theirs: str

    @property
    def ratio(self) -> float:
        return float(self.ours) / float(self.theirs)


def bars(page: str) -> list[Bar]:
    table = page[page.index("| Case |") :].partition("\n\n")[0]
    head, _, *rows = ([cell.strip() for cell in line.split("|")] for line in table.splitlines())
    found = (Bar(row[1], row[head.index("GreenBoost")], row[head.index(PEER)]) for row in rows)
    return [bar for bar in found if bar.theirs]


def _text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words, False)}</text>'


def svg(shown: list[Bar]) -> str:
    unit = BARS / max(1, *(bar.ratio for bar in shown))
    bottom = TOP + ROW * len(shown)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 30}" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        _text(WIDTH / 2, 24, TITLE, "middle"),
    ]
    for index, bar in enumerate(shown):
        y, width = TOP + ROW * index, bar.ratio * unit
        colour = "#2e8b57" if bar.ratio >= 1 else "#999"
        label = f"{bar.ours} / {bar.theirs}"
        parts += [
            _text(LEFT - 8, y + 15, bar.case, "end"),
            f'<rect x="{LEFT}" y="{y}" width="{width:.0f}" height="20" fill="{colour}"/>',
            _text(LEFT + max(width, unit) + 8, y + 15, label),
        ]
    even = f"{LEFT + unit:.0f}"
    parts += [
        f'<path d="M{even} {TOP - 6}V{bottom}" stroke="#222" stroke-dasharray="3"/>',
        _text(LEFT + unit, bottom + 16, "the same speed", "middle"),
    ]
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    print(svg(bars(PAGE.read_text())), end="")
