"""Draws what race.py has printed: each contender's speed, as a share of the fastest peer's.

python tools/benchmarks/race.py | tee race.txt
python tools/benchmarks/draw_race.py <race.txt >race.svg
"""

import re
import sys

WIDTH, LEFT, ROW = 760, 140, 24
COLOURS = {
    "eager": "#9d9d9d",
    "inductor": "#b279a2",
    "onnxruntime": "#f58518",
    "openvino": "#54a24b",
    "geartrain": "#1f5fa8",
}


def read_speeds(lines: list[str]) -> dict[str, dict[str, float]]:
    speeds = {}
    for line in lines:
        times = {name: float(ms) for name, ms in re.findall(r"(\w+) ([\d.]+) ms", line)}
        if "geartrain" in times:
            best = min(ms for name, ms in times.items() if name != "geartrain")
            speeds[line.split()[0]] = {name: best / ms for name, ms in times.items()}
    return speeds


def main() -> None:
    speeds = read_speeds(sys.stdin.readlines())
    scale = (WIDTH - LEFT - 50) / max(1, *(row["geartrain"] for row in speeds.values()))
    height = ROW * (len(speeds) + 3)
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"')
    print(' font-family="sans-serif" font-size="12">')
    print('<rect width="100%" height="100%" fill="white"/>')
    for place, (name, colour) in enumerate(COLOURS.items()):
        print(f'<text x="{LEFT + 100 * place}" y="{ROW}" fill="{colour}">&#9679; {name}</text>')
    print(f'<path d="M{LEFT + scale:.1f} {ROW + 10}V{height - ROW}" stroke="#ccc"/>')
    print(f'<text x="{LEFT + scale:.1f}" y="{height - 8}" text-anchor="middle">fastest peer</text>')
    for place, (model, row) in enumerate(speeds.items(), 2):
        y, ours = ROW * place, row["geartrain"]
        print(f'<text x="8" y="{y + 4}">{model}</text>')
        print(f'<path d="M{LEFT} {y}h{ours * scale:.1f}" stroke="#c9dcf2" stroke-width="14"/>')
        for name, speed in row.items():
            print(
                f'<circle cx="{LEFT + speed * scale:.1f}" cy="{y}" r="4" fill="{COLOURS[name]}"/>'
            )
        print(f'<text x="{LEFT + max(ours, 1) * scale + 10:.1f}" y="{y + 4}">{ours:.2f}</text>')
    print("</svg>")


if __name__ == "__main__":
    main()
