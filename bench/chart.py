"""Draw the lines of `wide.py --json`, from standard input, as an SVG bar chart."""

from __future__ import annotations

import json
import statistics
import sys
from html import escape

# The layout, in pixels.
WIDTH, ROW = 640, 19
LEFT, RIGHT, TOP = 130, 150, 54  # The margins around the bars.
BLUE, ORANGE = "#3b7fb8", "#d9822b"


def main() -> None:
    """Draw Oarlock's speed as a multiple of the faster peer's, from the best case to the worst."""
    results = sorted(map(json.loads, sys.stdin), key=lambda result: -result["speedup"])
    mean, worst = statistics.geometric_mean(result["speedup"] for result in results), results[-1]
    unit = (WIDTH - LEFT - RIGHT) / max(1, *(result["speedup"] for result in results))
    bottom = TOP + ROW * len(results)
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 26}" '
        'font-family="sans-serif" font-size="13" fill="#222">'
        '<rect width="100%" height="100%" fill="white"/>'
        f'<text x="{LEFT}" y="22" font-weight="bold">'
        "Training speed on the CPU, over the faster of PyTorch and torch.compile</text>"
        f'<text x="{LEFT}" y="41">{len(results)} networks: geometric mean {mean:.1f}x, '
        f"worst case {worst['speedup']:.1f}x</text>"
    )
    for row, result in enumerate(results):
        y, length = TOP + ROW * row, unit * result["speedup"]
        fill = ORANGE if result is worst else BLUE
        print(
            f'<text x="{LEFT - 8}" y="{y + 12}" text-anchor="end">{escape(result["workload"])}'
            f'</text><rect x="{LEFT}" y="{y}" width="{length:.0f}" height="15" fill="{fill}"/>'
            f'<text x="{LEFT + max(length, unit) + 6:.0f}" y="{y + 12}">'
            f"{result['speedup']:.1f}x {escape(result['fastest_peer'])}</text>"
        )
    print(
        f'<path d="M{LEFT + unit:.0f} {TOP - 4}V{bottom}" stroke="#222" stroke-dasharray="3"/>'
        f'<text x="{LEFT + unit:.0f}" y="{bottom + 15}" text-anchor="middle">1x</text></svg>'
    )


if __name__ == "__main__":
    main()
