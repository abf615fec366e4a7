"""Keys and certificates, made by openssl."""

import subprocess

from tests.support.programs import need

P256 = "ec -pkeyopt ec_paramgen_curve:P-256"


def make_certificate(folder, kind=P256, *, names="IP:127.0.0.1", days=2, issuer=None):
    """Write a certificate and its key, and return their paths. By default it signs itself."""
    folder.mkdir(exist_ok=True)
    certificate, key = folder / "cert.pem", folder / "key.pem"
    subject = ["-subj", f"/CN={folder.name}"]
    if names:
        subject += ["-addext", f"subjectAltName={names}"]
    if not issuer:
        subject += ["-addext", "basicConstraints=CA:TRUE"]
    request = _openssl("req", "-nodes", "-newkey", *kind.split(), *subject, "-keyout", key)
    signer = ["-CA", issuer[0], "-CAkey", issuer[1]] if issuer else ["-key", key]
    signing = "x509", "-req", "-copy_extensions", "copy", "-days", str(days), *signer
    certificate.write_bytes(_openssl(*signing, input=request))
    return certificate, key


def _openssl(*arguments, **options):
    command = [need("openssl"), *arguments]
    return subprocess.run(command, check=True, capture_output=True, **options).stdout
