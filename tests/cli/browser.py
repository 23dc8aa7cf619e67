"""What a real browser makes of a report."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

HOSTILE = '"><img src=x onerror=alert(1)></style><script>alert(1)</script>[bold]\x1b[2J'

INSPECT = """
const page = frame.contentDocument, view = frame.contentWindow, all = (s) => [...page.querySelectorAll(s)];
const share = (element) => {
  const box = element.getBoundingClientRect(), track = element.closest(".track").getBoundingClientRect();
  return [box.left - track.left, box.width].map((x) => Math.round(100 * x / track.width));
};
const backdrop = (element) => {
  const colour = view.getComputedStyle(element).backgroundColor;
  return colour === "rgba(0, 0, 0, 0)" ? backdrop(element.parentElement) : colour;
};
const edges = [[".use", "top"], [".request", "bottom"], [".limit", "bottom"]];
const written = all("body *").filter((e) => [...e.childNodes].some((n) => n.nodeType === Node.TEXT_NODE));
document.body.textContent = JSON.stringify({
  active: all("script, img, link, iframe, [src], [href], [onerror]").length,
  text: page.body.innerText,
  bars: Object.fromEntries(["task", "failed", "held", "reason"].map((kind) => [kind, all(".bar." + kind).map(share)])),
  plots: all(".plot").map((plot) => Object.fromEntries(edges.map(
    ([kind, edge]) => [kind.slice(1), [...plot.querySelectorAll(kind)].map((part) => {
      const box = plot.getBoundingClientRect();
      return Math.round(100 * (box.top + plot.clientHeight - part.getBoundingClientRect()[edge]) / plot.clientHeight);
    })]))),
  cut: all(".label span, .runname").filter((e) => e.scrollWidth > e.clientWidth + 1).length,
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  page: backdrop(page.body),
  colours: written.filter((e) => !e.closest(".held")).map((e) => [view.getComputedStyle(e).color, backdrop(e)]),
});
"""


def in_browser(page, folder, dark, width):
    """What Chromium makes of the page. A page around it does the measuring, since the report allows no script."""
    chromium = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    frame = f'<iframe id="frame" width="{width}" height="900" srcdoc="{html.escape(page)}"></iframe>'
    (folder / "outer.html").write_text(f'<meta charset="utf-8">{frame}<script>onload = () => {{{INSPECT}}}</script>')
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={folder / 'profile'}", "--dump-dom"]
    flags += [f"--blink-settings=preferredColorScheme={0 if dark else 1}", *["--no-sandbox"] * (os.geteuid() == 0)]
    ran = subprocess.run(
        [chromium, *flags, (folder / "outer.html").as_uri()], capture_output=True, text=True, timeout=90
    )
    return json.loads(html.unescape(re.search("<body>(.*)</body>", ran.stdout, re.DOTALL)[1]))


def luminance(colour):
    channels = [int(value) / 255 for value in re.findall(r"\d+", colour)]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return sum(weight * c for weight, c in zip((0.2126, 0.7152, 0.0722), linear, strict=True))


def contrast(colours):
    darker, lighter = sorted(map(luminance, colours))
    return (lighter + 0.05) / (darker + 0.05)
