"""Verifies host keys against known_hosts. ssh-keygen matches hashed names and wildcards."""

import base64
import hashlib
import shlex
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import paramiko
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from collectors.probe.faults import suppress
from telemetry.errors import TelemetryError
from telemetry.fleet.routes import Route, run_openssh

AUTHORITY, REVOKED = "@cert-authority", "@revoked"
CERTIFICATE_SUFFIX = "-cert-v01@openssh.com"


@dataclass(frozen=True)
class _Entry:
    file: Path
    name: str
    marker: str
    kind: str
    key: str  # In base64.


def _entries(name: str, files: Sequence[Path]) -> Iterator[_Entry]:
    for file in filter(Path.is_file, files):
        for line in run_openssh(["ssh-keygen", "-F", name, "-f", str(file)]).stdout.splitlines():
            words = line.split() if line.lstrip().startswith("@") else ["", *line.split()]
            if len(words) >= 4 and not line.startswith("#"):
                yield _Entry(file, name, words[0], words[2], words[3])


class KnownKeys:
    """The known_hosts entries for one host."""

    def __init__(self, route: Route) -> None:
        self._route = route
        self._principal = name = route.host_key_alias or route.address
        if route.port != 22 and not route.host_key_alias:
            name = f"[{name}]:{route.port}"
        self._entries = list(_entries(name, route.known_hosts))
        if name != self._principal and all(entry.marker for entry in self._entries):
            self._entries += _entries(self._principal, route.known_hosts)  # As ssh falls back.

    def preferred(self, algorithms: Sequence[str]) -> list[str]:
        """Orders host key algorithms so that those that we can verify come first."""
        kinds = {entry.kind for entry in self._marked("")}
        if "ssh-rsa" in kinds:
            kinds |= {"rsa-sha2-512", "rsa-sha2-256"}
        certified = [name + CERTIFICATE_SUFFIX for name in algorithms if self._marked(AUTHORITY)]
        return certified + sorted(algorithms, key=lambda name: name not in kinds)

    def check(self, key: paramiko.PKey) -> None:
        """Raises TelemetryError if the host's key is revoked, changed or unknown."""
        shown, authority = key.get_base64(), self._signer(key)
        digest = base64.b64encode(hashlib.sha256(key.asbytes()).digest()).decode().rstrip("=")
        fingerprint = f"SHA256:{digest}"
        for entry in self._marked(REVOKED):
            if entry.key in (shown, authority):
                raise TelemetryError(
                    f"its host key {fingerprint} is revoked in {entry.file}. "
                    "Ask the host's administrator for a new one."
                )
        if any(entry.key == shown for entry in self._marked("")):
            return
        if any(entry.key == authority for entry in self._marked(AUTHORITY)):
            return
        accept = self._route.manual_command("-o", "StrictHostKeyChecking=ask")
        for entry in self._marked(""):
            forget = shlex.join(["ssh-keygen", "-R", entry.name, "-f", str(entry.file)])
            raise TelemetryError(
                f"its host key has changed, to {fingerprint}. Someone may be posing as it. "
                f"If its administrator confirms that key, run: {forget} && {accept}"
            )
        raise TelemetryError(
            f"its host key {fingerprint} is unknown. To check and accept it, run: {accept}"
        )

    def _marked(self, marker: str) -> list[_Entry]:
        return [entry for entry in self._entries if entry.marker == marker]

    def _signer(self, key: paramiko.PKey) -> str | None:
        """Returns the key that signed this one, if its certificate is valid now for this host."""
        if key.public_blob is None:
            return None
        text = f"{key.public_blob.key_type} {base64.b64encode(key.public_blob.key_blob).decode()}"
        with suppress(ValueError, InvalidSignature, UnsupportedAlgorithm):
            certificate = serialization.load_ssh_public_identity(text.encode())
            if (
                isinstance(certificate, serialization.SSHCertificate)
                and certificate.type is serialization.SSHCertificateType.HOST
                and certificate.valid_after <= time.time() < certificate.valid_before
                and self._principal.encode() in certificate.valid_principals
                and not certificate.critical_options
            ):
                certificate.verify_cert_signature()
                openssh = (serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
                return certificate.signature_key().public_bytes(*openssh).split()[1].decode()
        return None
