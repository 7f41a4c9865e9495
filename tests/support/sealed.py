"""Run in a network namespace of its own: analyzes a slide with the whole service, and notes all that it contacts.

Usage: python -m tests.support.sealed FOLDER
"""

import json
import os
import socket
import struct
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx

from tests.support.servers import Archive, program
from tests.support.service import Service
from tests.support.slides import Level
from tests.support.waiting import eventually, free_port

ETHERNET_BYTES, ALL_PROTOCOLS, SYN, ACK = 14, 3, 0x02, 0x10


class Proxy(ThreadingHTTPServer):
    """It answers every request itself, and forwards nothing."""

    def __init__(self):
        asked = self.asked = set()

        class Handler(BaseHTTPRequestHandler):
            def parse_request(self):
                if super().parse_request():
                    asked.add(f"{self.command} {self.path}")
                    self.rfile.read(int(self.headers.get("Content-Length", 0)))
                    self.send_response(403 if self.command == "CONNECT" else 204)
                    self.end_headers()
                return False

        super().__init__(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Tap:
    """Notes where each TCP connection and each datagram goes, so also a name lookup or a way around the proxy."""

    def __init__(self):
        self.contacted = set()
        self.socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ALL_PROTOCOLS))
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**26)
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self):
        while True:
            packet = self.socket.recv(200)[ETHERNET_BYTES:]
            if packet[0] >> 4 == 4:
                protocol, host, segment = packet[9], socket.inet_ntoa(packet[16:20]), packet[(packet[0] & 15) * 4 :]
            else:
                protocol, host, segment = packet[6], socket.inet_ntop(socket.AF_INET6, packet[24:40]), packet[40:]
            if protocol == socket.IPPROTO_UDP or (protocol == socket.IPPROTO_TCP and segment[13] & (SYN | ACK) == SYN):
                self.contacted.add(f"{host}:{struct.unpack('!H', segment[2:4])[0]}")

    def catch_up(self):
        """Packets are read in order, so all earlier ones have been seen once this one has."""
        port = free_port()
        with socket.socket(type=socket.SOCK_DGRAM) as marker:
            marker.sendto(b"", ("127.0.0.1", port))
        eventually(lambda: f"127.0.0.1:{port}" in self.contacted)
        return self.contacted - {f"127.0.0.1:{port}"}


def seal():
    assert not subprocess.check_output([program("ip"), "route", "show"]), "this namespace is not a new one"
    # Every address becomes our own, so that an attempt shows on loopback where it would have failed unseen.
    for command in ("link set lo up", "route add local 0.0.0.0/0 dev lo"):
        subprocess.run([program("ip"), *command.split()], check=True)
    if Path("/proc/net/if_inet6").exists():
        subprocess.run([program("ip"), "-6", "route", "add", "local", "::/0", "dev", "lo"], check=True)


def main(folder):
    seal()
    tap, proxy = Tap(), Proxy()
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    for name in ("http_proxy", "https_proxy", "all_proxy"):
        os.environ[name] = os.environ[name.upper()] = f"http://127.0.0.1:{proxy.server_port}"
    # Our own imports have set it. The service must do so by itself.
    os.environ.pop("ORT_DISABLE_TELEMETRY", None)
    webhook = {"url": "http://127.0.0.1:1000/notices", "secret": "sixteen characters"}
    with Archive() as archive:
        lab = Service(folder / "site", send_to=[archive.address], webhook=webhook)
        try:
            lab.start()
            assert lab.send(Level().save(folder)) == []
            (record,) = lab.finished(1)
            httpx.get(f"{lab.url}/metrics", trust_env=False).raise_for_status()
            maps = Path(f"/proc/{lab.child('analysis').pid}/maps").read_text()
            # What a library does at exit counts too.
            lab.processes[0].terminate()
            lab.processes[0].wait()
        finally:
            lab.close()
    ports = (proxy.server_port, archive.port, lab.settings.dicom_port, lab.settings.http_port)
    seen = {
        "delivery": record["delivery"],
        "ran_onnx": "onnxruntime" in maps and record["seconds"]["features"] > 0,
        "configured": sorted([f"POST {webhook['url']}", *(f"127.0.0.1:{port}" for port in ports)]),
        "contacted": sorted(tap.catch_up() | proxy.asked),
    }
    (folder / "seen.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
