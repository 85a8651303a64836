"""Draws docs/cpu-speed.svg from the table of speed ratios in docs/performance.md."""

from __future__ import annotations

from collections.abc import Iterator
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"
PHASES, PEERS = ("Prefill", "Decoding"), {"llama.cpp": "#2f6db5", "ik_llama.cpp": "#d9822b"}
LABELS, PANEL, TOP, ROW, BAR = 150, 310, 56, 34, 13  # in pixels


def read_rows() -> list[tuple[str, list[str]]]:
    """Each row's label and its ratios, peer by peer within each phase. A peer that cannot run a model has none."""
    table = (DOCS / "performance.md").read_text().split("| Model | Format |")[1].split("\n\n")[0]
    rows = [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]
    return [(f"{row[0]} {row[1]}", row[3:5] + row[6:8]) for row in rows if row[1]]


def text(x: float, y: float, words: str, more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {more}>{escape(words)}</text>'


def shapes(rows: list[tuple[str, list[str]]]) -> Iterator[str]:
    scale = (PANEL - 50) / max(float(ratio) for _, ratios in rows for ratio in ratios if ratio)
    yield text(10, 20, "ingot's speed, as a multiple of")
    for i, (name, colour) in enumerate(PEERS.items()):
        yield text(215 + 80 * i, 20, name, f'fill="{colour}" font-weight="bold"')
    for i, phase in enumerate(PHASES):
        yield text(LABELS + i * PANEL, TOP - 10, phase, 'font-weight="bold"')
    for row, (label, ratios) in enumerate(rows):
        yield text(10, TOP + row * ROW + BAR + 4, label)
        for column, ratio in enumerate(ratios):
            panel, peer = divmod(column, len(PEERS))
            if ratio:
                x, y, width = LABELS + panel * PANEL, TOP + row * ROW + peer * BAR, float(ratio) * scale
                yield f'<rect x="{x}" y="{y}" width="{width:.0f}" height="{BAR - 1}" fill="{[*PEERS.values()][peer]}"/>'
                yield text(x + max(width, scale) + 4, y + BAR - 3, ratio)
    for i in range(len(PHASES)):
        x, bottom = round(LABELS + i * PANEL + scale), TOP + len(rows) * ROW
        yield f'<path d="M{x:.0f} {TOP - 4}V{bottom}" stroke="black" stroke-dasharray="3"/>'
        yield text(x, bottom + 12, "1", 'text-anchor="middle"')


def main() -> None:
    rows = read_rows()
    size = f'width="{LABELS + len(PHASES) * PANEL}" height="{TOP + len(rows) * ROW + 20}"'
    lines = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">']
    lines += [f'<rect {size} fill="white"/>', *shapes(rows), "</svg>", ""]
    (DOCS / "cpu-speed.svg").write_text("\n".join(lines))


if __name__ == "__main__":
    main()
