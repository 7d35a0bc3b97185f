"""Draws the last run of each Chrome trace from `geartrain bench --trace`, on one time axis.

python tools/benchmarks/draw_traces.py "no overlap.json" overlap.json >picture.svg
"""

import html
import json
import sys
from pathlib import Path

WIDTH, LEFT, ROW = 760, 130, 18
COLOURS = {
    "kernels": "#4c78a8",
    "waiting": "#e45756",
    "all_gather": "#54a24b",
    "reduce_scatter": "#b279a2",
    "send": "#54a24b",
    "receive": "#b279a2",
}
Spans = dict[str, list[tuple[float, float]]]


def read_spans(path: Path) -> Spans:
    """In milliseconds. A collective spans from its start to the end of its wait."""
    events = json.loads(path.read_text())["traceEvents"]
    origin = max(event["ts"] for event in events if event["name"] == "run")
    events = [event for event in events if event.get("ts", -1) >= origin and "args" in event]
    kernels = {event["args"]["step"]: event["name"] for event in events if event["ph"] == "X"}
    ends = {event["id"]: event["ts"] for event in events if event["ph"] == "e"}
    spans: Spans = {row: [] for row in COLOURS}
    for event in events:
        if event["ph"] == "X":
            row = "waiting" if event["name"] == "wait" else "kernels"
            end = event["ts"] + event["dur"]
        else:
            row, end = kernels[event["args"]["step"]], ends[event["id"]]
        if row in spans and event["ph"] != "e":
            spans[row].append(((event["ts"] - origin) / 1e3, (end - origin) / 1e3))
    return {row: found for row, found in spans.items() if found}


def join_neighbours(spans: list[tuple[float, float]], gap: float) -> list[tuple[float, float]]:
    joined: list[tuple[float, float]] = []
    for start, end in sorted(spans):
        if joined and start - joined[-1][1] < gap:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


def main() -> None:
    traces = {Path(name).stem: read_spans(Path(name)) for name in sys.argv[1:]}
    lengths = {name: max(end for _, end in spans["kernels"]) for name, spans in traces.items()}
    scale = (WIDTH - LEFT - 10) / max(lengths.values())
    height = ROW * sum(len(spans) + 2 for spans in traces.values())
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"')
    print(' font-family="sans-serif" font-size="12">')
    print('<rect width="100%" height="100%" fill="white"/>')
    y = ROW
    for name, spans in traces.items():
        title = f"{html.escape(name)}: {lengths[name]:.0f} ms"
        print(f'<text x="8" y="{y}" font-weight="bold">{title}</text>')
        for row in spans:
            y += ROW
            bars = "".join(
                f"M{LEFT + start * scale:.1f} {y - 5}h{(end - start) * scale:.1f}"
                for start, end in join_neighbours(spans[row], 0.2 / scale)
            )
            print(f'<text x="16" y="{y}">{row}</text>')
            print(f'<path d="{bars}" stroke="{COLOURS[row]}" stroke-width="13"/>')
        y += 2 * ROW
    print("</svg>")


if __name__ == "__main__":
    main()
