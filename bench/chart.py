"""Draw the lines of `compare.py --json`, from standard input, as an SVG bar chart."""

from __future__ import annotations

import json
import sys
from html import escape

# The layout, in pixels.
WIDTH, ROW = 640, 24
LEFT, RIGHT, TOP = 90, 170, 40  # The margins around the bars.


def main() -> None:
    """Draw a bar for each workload: Oarlock's speed as a multiple of the fastest peer's."""
    results = [json.loads(line) for line in sys.stdin]
    unit = (WIDTH - LEFT - RIGHT) / max(1, *(result["speedup"] for result in results))
    bottom = TOP + ROW * len(results)
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 26}" '
        'font-family="sans-serif" font-size="13" fill="#222">'
        '<rect width="100%" height="100%" fill="white"/>'
        f'<text x="{LEFT}" y="22" font-weight="bold">'
        "Training speed on the CPU, over the fastest of PyTorch and JAX</text>"
    )
    for row, result in enumerate(results):
        y, length = TOP + ROW * row, unit * result["speedup"]
        print(
            f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{escape(result["workload"])}'
            f'</text><rect x="{LEFT}" y="{y}" width="{length:.0f}" height="17" fill="#3b7fb8"/>'
            f'<text x="{LEFT + max(length, unit) + 6:.0f}" y="{y + 13}">'
            f"{result['speedup']:.1f}x {escape(result['fastest_peer'])}</text>"
        )
    print(
        f'<path d="M{LEFT + unit:.0f} {TOP - 4}V{bottom}" stroke="#222" stroke-dasharray="3"/>'
        f'<text x="{LEFT + unit:.0f}" y="{bottom + 15}" text-anchor="middle">1x</text></svg>'
    )


if __name__ == "__main__":
    main()
