"""The lab's own TLS certificates. `ca.crt` in the lab's folder trusts all that `issue` makes."""

import ipaddress
import ssl
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from tests.lab.layout import lab_file, next_number


def key_pem(key):
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )


def is_address(name):
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def alternative_names(names):
    return x509.SubjectAlternativeName(
        [
            x509.IPAddress(ipaddress.ip_address(n)) if is_address(n) else x509.DNSName(n)
            for n in names
        ]
    )


def issue(stem, names=(), authority="ca"):
    """Write STEM.crt and STEM.key and return their paths. With no authority, make one."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, stem)])
    issuer, signer = subject, key
    if authority:
        issuer = x509.load_pem_x509_certificate(lab_file(f"{authority}.crt").read_bytes()).subject
        signer = serialization.load_pem_private_key(lab_file(f"{authority}.key").read_bytes(), None)
    now = datetime.now(UTC)
    usage = x509.KeyUsage(True, False, False, False, False, not authority, False, False, False)
    builder = (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=30))
        .add_extension(x509.BasicConstraints(not authority, None), True)
        .add_extension(usage, True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False
        )
    )
    if names:
        builder = builder.add_extension(alternative_names(names), False)
    paths = lab_file(f"{stem}.crt"), lab_file(f"{stem}.key")
    certificate = builder.sign(signer, hashes.SHA256())
    paths[0].write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
    paths[1].write_bytes(key_pem(key))
    return paths


def server_context(*names):
    """For a test's own TLS server (a webhook, an APIService) at these names or addresses."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*issue(f"server-{next_number()}", names))
    return context


def client_context():
    return ssl.create_default_context(cafile=lab_file("ca.crt"))


def ca_pem():
    return lab_file("ca.crt").read_bytes()
