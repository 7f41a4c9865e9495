import os
import secrets
import socket
import time


def eventually(probe, timeout_s=90, explain=lambda: ""):
    """Returns the probe's first true answer. The limit only ends a test that has failed."""
    deadline = time.monotonic() + timeout_s
    while not (answer := probe()):
        assert time.monotonic() < deadline, f"Gave up waiting. {explain()}"
        time.sleep(0.05)
    return answer


_handed_out = set()


def free_port():
    """Below the range that the system uses for outgoing connections, so that it stays free across a restart."""
    # Each test process draws from ports of its own.
    process = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    ports = range(20000 + process, 32000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))
    while True:
        port = secrets.choice(ports)
        if port not in _handed_out and not is_listening(port):
            _handed_out.add(port)
            return port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
