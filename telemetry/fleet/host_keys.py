"""Decides whether to trust a host's key, as OpenSSH would with the same ssh_config."""

import base64
import hashlib
import ipaddress
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import paramiko
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from collectors.probe.faults import suppress, warn
from telemetry.errors import TelemetryError
from telemetry.fleet.key_repair import repair_advice
from telemetry.fleet.known_hosts import (
    AUTHORITY,
    REVOKED,
    KnownHostsEntry,
    ShownKey,
    entries_for,
    own_keys,
    remember,
)
from telemetry.fleet.routes import KeyChecking, Route, run_openssh

CERTIFICATE_SUFFIX = "-cert-v01@openssh.com"


def preferred_algorithms(
    algorithms: Sequence[str], entries: Sequence[KnownHostsEntry]
) -> list[str]:
    """Orders host key algorithms so that those that we can verify come first."""
    kinds = {entry.kind for entry in entries if not entry.marker}
    if "ssh-rsa" in kinds:
        kinds |= {"rsa-sha2-512", "rsa-sha2-256"}
    has_authority = any(entry.marker == AUTHORITY for entry in entries)
    certified = [name + CERTIFICATE_SUFFIX for name in algorithms if has_authority]
    return certified + sorted(algorithms, key=lambda name: name not in kinds)


def check_host_key(route: Route, key: paramiko.PKey) -> None:
    """Raises TelemetryError unless the key is known, or ssh_config says to accept it anyway."""
    if route.trusts_loopback and _is_loopback(route):
        return
    digest = base64.b64encode(hashlib.sha256(key.asbytes()).digest()).decode().rstrip("=")
    shown = ShownKey(key.get_name(), key.get_base64(), f"SHA256:{digest}")
    entries, authority = entries_for(route, shown), _signer(route, key)
    sources = {(entry.marker, entry.key): entry.source for entry in entries}
    revoked_in = sources.get((REVOKED, shown.key)) or sources.get((REVOKED, authority))
    if source := revoked_in or _revoking_file(route, key):
        raise TelemetryError(
            f"its host key {shown.fingerprint} is revoked in {source}. "
            "Ask the host's administrator for a new one."
        )
    if ("", shown.key) in sources or (AUTHORITY, authority) in sources:
        return
    if own_keys(route, entries):
        changed = f"host key has changed, to {shown.fingerprint}. Someone may be posing as it."
        if route.key_checking is not KeyChecking.NO:
            raise TelemetryError(f"its {changed} {repair_advice(route, entries)}")
        warn(f"{route.host}: its {changed} Going on, as ssh_config has StrictHostKeyChecking no.")
    elif route.key_checking in (KeyChecking.NO, KeyChecking.ACCEPT_NEW) and route.user_known_hosts:
        remember(route, shown)
    else:
        # Where ssh trusts the host on other grounds, it would store no key.
        if route.verifies_hosts_by:
            advice = f"ssh_config has {route.verifies_hosts_by}, which needs --ssh system."
        else:
            advice = "If ssh takes its certificate, add --ssh system. " if key.public_blob else ""
            advice += repair_advice(route, entries)
        raise TelemetryError(f"its host key {shown.fingerprint} is unknown. {advice}")


def _is_loopback(route: Route) -> bool:
    if route.proxy or route.host_key_alias:
        return False
    with suppress(ValueError):
        return route.address == "localhost" or ipaddress.ip_address(route.address).is_loopback
    return False


def _revoking_file(route: Route, key: paramiko.PKey) -> Path | None:
    """Returns the file of RevokedHostKeys that lists the key or its certificate, if any."""
    blob = key.public_blob
    kind, data = (blob.key_type, blob.key_blob) if blob else (key.get_name(), key.asbytes())
    for path in route.revoked_keys:
        try:
            content = path.read_bytes()
        except OSError as error:
            raise TelemetryError(
                f"cannot read {path}, the RevokedHostKeys of ssh_config: {error.strerror}."
            ) from None
        if not content.startswith(b"SSHKRL"):  # Then it is a list of public keys.
            if {key.get_base64(), _signer(route, key)} & set(content.decode("latin-1").split()):
                return path
            continue
        with tempfile.NamedTemporaryFile("w") as file:
            print(kind, base64.b64encode(data).decode(), file=file, flush=True)
            if run_openssh(["ssh-keygen", "-Q", "-f", str(path), file.name]).returncode:
                return path
    return None


def _signer(route: Route, key: paramiko.PKey) -> str:
    """Returns the key that signed this one if its certificate is valid for this host, else ""."""
    if key.public_blob is None:
        return ""
    text = f"{key.public_blob.key_type} {base64.b64encode(key.public_blob.key_blob).decode()}"
    with suppress(ValueError, InvalidSignature, UnsupportedAlgorithm):
        certificate = serialization.load_ssh_public_identity(text.encode())
        if (
            isinstance(certificate, serialization.SSHCertificate)
            and certificate.type is serialization.SSHCertificateType.HOST
            and certificate.valid_after <= time.time() < certificate.valid_before
            and route.host_key_name.encode() in certificate.valid_principals
            and not certificate.critical_options
        ):
            certificate.verify_cert_signature()
            openssh = (serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
            return certificate.signature_key().public_bytes(*openssh).split()[1].decode()
    return ""
