"""The settings of an inbox: an entry of `pacs.toml` that receives C-STORE requests."""

from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import Any

from readerstudy.core.pacs_config import ServerEntry

DEFAULT_RETENTION_DAYS = 7


@dataclass(frozen=True)
class Sender:
    ae_title: str
    network: IPv4Network | IPv6Network


@dataclass(frozen=True)
class InboxConfig:
    """`certificate_file` enables TLS, and `ca_file` then requires client certificates."""

    name: str
    listen: str
    port: int
    senders: tuple[Sender, ...]
    ae_title: str = "READERSTUDY"
    max_gigabytes: float = 20
    retention_days: float = DEFAULT_RETENTION_DAYS
    ca_file: str = ""
    certificate_file: str = ""
    key_file: str = ""

    @classmethod
    def from_entry(cls, name: str, entry: ServerEntry) -> "InboxConfig":
        senders = tuple(
            Sender(sender["ae_title"], ip_network(sender["address"])) for sender in entry.options["senders"]
        )
        options: dict[str, Any] = entry.options | {"senders": senders}
        return cls(name, **options)

    def list_sender_titles(self, address: str) -> list[str]:
        """Return the calling AE titles that may send from the IP `address`."""
        # A dual-stack socket reports an IPv4 peer as an IPv4-mapped IPv6 address.
        parsed_address = getattr(ip_address(address), "ipv4_mapped", None) or ip_address(address)
        return [sender.ae_title for sender in self.senders if parsed_address in sender.network]
