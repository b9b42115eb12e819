"""The authorities that the host trusts, and the one that only a single run trusts."""

import os
import re
import secrets
import ssl
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from ipaddress import ip_address
from pathlib import Path

import certifi
from cachetools import LRUCache
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, Encoding, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from langchain_agent_skills._util import is_address

_EXTRA_BUNDLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=True,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=True,
    encipher_only=False,
    decipher_only=False,
)
_loading = threading.Lock()


@dataclass(frozen=True)
class Trust:
    """The host's authorities: as a context that verifies servers, and as a bundle for the run."""

    context: ssl.SSLContext
    pem: bytes


def host_trust() -> Trust:
    """Return what the host's own clients trust now."""
    defaults = ssl.get_default_verify_paths()
    places = [defaults.cafile or certifi.where(), defaults.capath, *map(os.environ.get, _EXTRA_BUNDLES)]
    existing = [Path(place) for place in places if place and os.path.exists(place)]
    with _loading:  # runs that start together wait for one reading
        return _trust_in(tuple({place: place.stat().st_mtime_ns for place in existing}.items()))


@lru_cache(maxsize=1)
def _trust_in(places_and_times: tuple[tuple[Path, int], ...]) -> Trust:
    found: list[bytes] = []
    for place, _ in places_and_times:
        for file in (place, *place.glob("*.[0-9]")):  # a folder of certificates names them by hash
            with suppress(OSError):
                found += _CERTIFICATE.findall(file.read_bytes())  # and no private key that the file also holds
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["http/1.1"])
    usable = []
    for certificate in dict.fromkeys(found):
        with suppress(ssl.SSLError, ValueError):
            context.load_verify_locations(cadata=certificate.decode())
            usable.append(certificate + b"\n")
    return Trust(context, b"".join(usable))


class Authority:
    """A certificate authority for one run. Its key never leaves memory."""

    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _common_name(f"Skill run {secrets.token_hex(8)}")
        self._contexts: LRUCache[str, ssl.SSLContext] = LRUCache(64)
        self.pem = self._sign(self._name, self._key, x509.BasicConstraints(ca=True, path_length=0), _SIGNS_CERTIFICATES)

    def context_for(self, host: str) -> ssl.SSLContext:
        """Return the context with which the proxy answers as `host`."""
        if host not in self._contexts:
            self._contexts[host] = self._new_context(host)
        return self._contexts[host]

    def _new_context(self, host: str) -> ssl.SSLContext:
        key = ec.generate_private_key(ec.SECP256R1())
        name = x509.IPAddress(ip_address(host)) if is_address(host) else x509.DNSName(host)
        purpose = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        certificate = self._sign(_common_name(host[-64:]), key, x509.SubjectAlternativeName([name]), purpose)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        context.num_tickets = 0
        # `ssl` reads keys only from files, so this one passes through a file under a password that is then forgotten.
        password = secrets.token_hex(32).encode()
        locked_key = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, BestAvailableEncryption(password))
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "key.pem")
            file.write_bytes(certificate + locked_key)
            context.load_cert_chain(file, password=password)
        return context

    def _sign(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType) -> bytes:
        now = datetime.now(UTC)
        builder = (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(self._name)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=30))
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), critical=False)
        )
        for extension in extensions:
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)


@cache
def shared_authority() -> Authority:
    """Return the authority of all runs that have only services. It vouches for nothing that carries a secret."""
    return Authority()


def _common_name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])
