"""Other DICOM nodes, as people write them: AET@HOST:PORT."""

import ipaddress
import re
from dataclasses import dataclass
from typing import Self

AE_TITLE_PATTERN = r"[ -\[\]-~]{1,16}"


@dataclass(frozen=True)
class Peer:
    ae_title: str
    host: str
    port: int

    @classmethod
    def parse(cls, address: str) -> Self:
        match = re.fullmatch(rf"({AE_TITLE_PATTERN})@\[?([\w.:-]+?)\]?:(\d{{1,5}})", address.strip())
        if not match or not 0 < int(match[3]) < 65536:
            raise ValueError(f"{address!r} is not AET@HOST:PORT, such as ORTHANC@127.0.0.1:4242")
        return cls(match[1].strip(), match[2], int(match[3]))

    def __str__(self) -> str:
        return f"{self.ae_title}@{self.host}:{self.port}"


@dataclass(frozen=True)
class AllowedSender:
    ae_title: str
    network: ipaddress.IPv4Network | ipaddress.IPv6Network

    @classmethod
    def parse(cls, entry: str) -> Self:
        ae_title, _, address = entry.strip().rpartition("@")
        try:
            if re.fullmatch(AE_TITLE_PATTERN, ae_title):
                return cls(ae_title, ipaddress.ip_network(address, strict=False))
        except ValueError:
            pass
        raise ValueError(f"{entry!r} is not AET@ADDRESS, such as SCANNER@192.0.2.7 or PACS@192.0.2.0/24")

    def matches(self, ae_title: str, address: str) -> bool:
        parsed = ipaddress.ip_address(address)
        return ae_title == self.ae_title and (getattr(parsed, "ipv4_mapped", None) or parsed) in self.network


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
