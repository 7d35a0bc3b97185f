"""The memory page, in headless Chromium."""

import html
import json
import re
import subprocess

from helpers import ir_file, run_command

HOSTILE = "</script><img src=x onerror='document.title=1'><!-- & PROFILE_JSON"

# Runs after the page's own script, and leaves what it saw in the title.
PROBE = """<script>
const firstRow = () => byId("modules").rows[0].cells[0].textContent;
const seen = {images: document.images.length, rows: byId("modules").rows.length};
seen.largest = firstRow();
document.querySelectorAll("th button")[0].click();
document.querySelectorAll("th button")[0].click();
seen.last = firstRow();
const canvas = byId("arena"), box = canvas.getBoundingClientRect();
const point = {clientX: box.left + box.width / 2, clientY: box.bottom - 30};
canvas.dispatchEvent(new MouseEvent("mousemove", point));
seen.tip = byId("tip").textContent;
const pixel = canvas.getContext("2d").getImageData(canvas.width / 2, canvas.height - 30, 1, 1);
seen.painted = pixel.data[3];
document.title = JSON.stringify(seen);
</script>"""


def look_at(steps, tmp_path):
    lines = [
        f"%0 = input : f32[4, 4] %1 = softmax(%0) {{axis = 0}} @{{module = {json.dumps(HOSTILE)}}}"
    ]
    lines += [
        f'%{i} = softmax(%{i - 1}) {{axis = 1}} @{{module = "m{i:05}"}}' for i in range(2, steps)
    ]
    path = ir_file("\n".join([*lines, f"%y = add(%1, %{steps - 1}) output(%y)"]))
    page = tmp_path / "page.html"
    run_command("memory", path, "--html", page, "--device", "reference")
    assert not re.search(r"https?:|url\(|\ssrc=[\"']", page.read_text())
    page.write_text(page.read_text().replace("</body>", PROBE + "</body>"))
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        f"--user-data-dir={tmp_path}/browser",
    ]
    shown = subprocess.run(
        ["chromium", *flags, "--dump-dom", page.as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
        check=True,
    )
    return json.loads(html.unescape(re.search("<title>(.*?)</title>", shown.stdout)[1]))


def test_names_stay_text_and_the_table_sorts(tmp_path):
    seen = look_at(6, tmp_path)
    assert (seen["images"], seen["rows"], seen["last"]) == (0, 6, "m00005")
    assert HOSTILE in seen["tip"]
    assert seen["painted"] > 0


def test_fifty_thousand_tensors(tmp_path):
    seen = look_at(50_000, tmp_path)
    assert (seen["rows"], seen["last"]) == (500, "m49999")
