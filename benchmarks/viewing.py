"""How fast the console shows a real slide: the first view in Chromium, and tiles while ten people look."""

import argparse
import asyncio
import random
import tempfile
import time
from contextlib import closing
from pathlib import Path

import httpx
import numpy as np
import psutil

from benchmarks.common import line, peak_mb, print_hardware
from tests.support.browser import chromium, watched_page
from tests.support.service import Service, histogate
from worker.auth.tokens import Role, User, issue_token

# The map on a 1920 × 1080 screen, and a browser's connections to one host.
VIEW_PX, CONNECTIONS = (1380, 780), 6
PAUSE_S = (0.5, 2)
IS_SHOWN = "() => document.querySelector('#map')?.getAttribute('aria-busy') === 'false' && performance.now()"


def first_view_s(lab, link=""):
    """From the start of the navigation to the last tile."""
    session = issue_token(lab.context.database, User("benchmark", Role.VIEWER), "benchmark", "session")
    with chromium() as browser, watched_page(browser, viewport={"width": 1920, "height": 1080}) as page:
        page.context.add_cookies([{"name": "histogate_session", "value": session, "url": lab.url}])
        page.goto(lab.url)
        page.goto(f"{lab.url}/slides/1{link}", wait_until="commit")
        return page.wait_for_function(IS_SHOWN).json_value() / 1000


def tiles_in_view(tiling, center_px, halvings):
    step, reach = tiling["tile_px"] << halvings, np.array(VIEW_PX) * 2**halvings / 2
    last = np.array([tiling["width_px"], tiling["height_px"]]) - 1
    (left, top), (right, bottom) = (np.clip([center_px - reach, center_px + reach], 0, last) // step).astype(int)
    return {(halvings, column, row) for column in range(left, right + 1) for row in range(top, bottom + 1)}


async def look(lab, token, seed, seconds):
    """One person, who pans by half a view or zooms by a step, then pauses. Zooming in favors tiles with tissue."""
    chance, times_s, sizes = random.Random(seed), [], {}
    slots = asyncio.Semaphore(CONNECTIONS)
    async with httpx.AsyncClient(base_url=lab.url, headers={"Authorization": f"Bearer {token}"}) as client:
        tiling = (await client.get("/api/results/1/view")).json()["tiling"]

        async def load(tile):
            async with slots:
                started = time.perf_counter()
                answer = await client.get("/api/tiles/1/{}/{}/{}/{}.jpg".format(tiling["pixels"], *tile))
                times_s.append(time.perf_counter() - started)
            sizes[tile] = len(answer.raise_for_status().content)

        size_px = np.array([tiling["width_px"], tiling["height_px"]])
        center_px, halvings, shown = size_px / 2, tiling["max_halvings"], set()
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            await asyncio.sleep(chance.uniform(*PAUSE_S))
            wanted = tiles_in_view(tiling, center_px, halvings)
            await asyncio.gather(*map(load, wanted - shown))
            shown, move = wanted, chance.choices(["pan", "in", "out"], [4, 5, 1])[0]
            if move == "in" and halvings:
                (tile,) = chance.choices(sorted(shown), [sizes[tile] for tile in sorted(shown)])
                center_px, halvings = (np.array(tile[1:]) + 0.5) * (tiling["tile_px"] << halvings), halvings - 1
            elif move == "out":
                halvings = min(halvings + 1, tiling["max_halvings"])
            else:
                step_px = np.multiply(chance.choice([(1, 0), (-1, 0), (0, 1), (0, -1)]), VIEW_PX) * 2**halvings / 2
                center_px = np.clip(center_px + step_px, 0, size_px)
    return times_s


async def look_together(lab, people, seconds):
    token = issue_token(lab.context.database, User("people", Role.VIEWER), "benchmark")
    return np.concatenate(await asyncio.gather(*(look(lab, token, seed, seconds) for seed in range(people))))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.viewing", description=__doc__)
    parser.add_argument("slide", type=Path, help="a slide file, which is sent with `histogate send`")
    parser.add_argument("--people", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=40)
    options = parser.parse_args()
    print_hardware()
    with tempfile.TemporaryDirectory() as name, closing(Service(Path(name) / "site")) as lab:
        listener = lab.start("listen")
        histogate("send", options.slide, "--to", lab.address)
        lab.kill(listener)
        base = max(lab.rows("instances"), key=lambda row: row.width_px)
        line(f"{base.width_px:,} × {base.height_px:,} px", "Figure", "Goal")
        line(*["---"] * 3)
        lab.start("console")
        console = lab.child("console")
        line("First view of the whole slide, s", first_view_s(lab), 1)
        link = f"#x={base.width_px // 2}&y={base.height_px // 2}&zoom=0"
        line("First view at full size, from a link, s", first_view_s(lab, link), 1)
        line("Peak memory before the people come, MB", peak_mb(console.pid), "")
        cpu_s = sum(psutil.Process(console.pid).cpu_times()[:2])
        times_ms = 1000 * asyncio.run(look_together(lab, options.people, options.seconds))
        cpu_s = sum(psutil.Process(console.pid).cpu_times()[:2]) - cpu_s
        line(f"Tiles for {options.people} people, per second", len(times_ms) / options.seconds, "")
        line("A tile, median, ms", float(np.median(times_ms)), "")
        line("A tile, 95th percentile, ms", float(np.percentile(times_ms, 95)), 50)
        line("The console's CPU time for a tile, ms", 1000 * cpu_s / len(times_ms), "")
        line("Peak memory, MB", peak_mb(console.pid), "")


if __name__ == "__main__":
    main()
