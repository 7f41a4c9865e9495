"""Many senders and an operator, while parts of the service are killed at random. Ends with an error on any flaw."""

import argparse
import random
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from benchmarks.common import line, print_hardware
from benchmarks.soak_checks import find_flaws
from benchmarks.soak_stories import Lab, write_stories
from pipeline.synthetic.drawing import TISSUE
from tests.support.servers import Archive, Postgres, Redis
from tests.support.service import Service
from worker.cli.demo import train_synthetic_model

SENDERS = 16
PARTS = ["listener", "analysis", "delivery", "console"]


def soak(site, archive, stories, kill_count, seed):
    """Returns the flaws."""
    chance, serve, memory_mb, lab = random.Random(seed), site.start(), [], Lab(site, archive)
    # Kills fall in the first three quarters. The last runs undisturbed, to show whether memory grows.
    calm = len(stories) * 3 // 4
    with ThreadPoolExecutor(SENDERS) as senders, ThreadPoolExecutor(len(stories)) as operators:

        def begin(story):
            lab.send(story.first)
            return operators.submit(story.finish, lab)

        running = []
        for index in range(kill_count):
            share = stories[calm * index // kill_count : calm * (index + 1) // kill_count]
            running += [senders.submit(begin, story) for story in share]
            time.sleep(chance.uniform(0.2, 3))
            if (part := chance.choices([*PARTS, "serve"], [3, 3, 3, 0.5, 1])[0]) == "serve":
                site.kill(serve)
                serve = site.start()
            else:
                with suppress(psutil.NoSuchProcess):
                    site.child(part).kill()
        for done in (calm, (calm + len(stories)) // 2, len(stories)):
            running += [senders.submit(begin, story) for story in stories[len(running) : done]]
            for future in running:
                future.result().result()
            lab.wait_until_idle()
            memory_mb.append({part: round(site.child(part).memory_info().rss / 2**20) for part in PARTS[:3]})
    flaws = find_flaws(lab, stories)
    line(
        dict(Counter(type(story).__name__ for story in stories)),
        dict(Counter(record["status"] for record in site.records())),
        dict(Counter(kind for kind, _ in flaws)) or "none",
        memory_mb,
    )
    return flaws


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=400)
    parser.add_argument("--kills", type=int, default=15)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--stack", nargs="+", default=["embedded", "production"])
    options = parser.parse_args()
    print_hardware()
    line("Patients", "Final states", "Flaws", "MB per process, after 3/4, 7/8 and all of them")
    flaws = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model, stories = train_synthetic_model(folder), list(write_stories(folder / "inputs", options.count))
        for stack in options.stack:
            with ExitStack() as servers:
                archive, urls = servers.enter_context(Archive()), {}
                if stack == "production":
                    urls = {
                        "database_url": servers.enter_context(Postgres()).new_database(),
                        "broker_url": servers.enter_context(Redis(folder)).url,
                    }
                own = {"model": str(model), "tissue": TISSUE, "send_to": [archive.address], "quiet_period_s": None}
                site = Service(folder / stack, **own, **urls)
                servers.callback(site.close)
                print(stack)
                flaws += [(stack, *flaw) for flaw in soak(site, archive, stories, options.kills, options.seed)]
    if flaws:
        raise SystemExit("\n".join(", ".join(flaw) for flaw in flaws))


if __name__ == "__main__":
    main()
