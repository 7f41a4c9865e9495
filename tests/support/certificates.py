import subprocess

from tests.support.servers import program


def issue_certificates(folder):
    """A private authority, and one certificate that serves loopback both as server and as client."""
    folder.mkdir(exist_ok=True)
    request = [
        program("openssl"),
        "req",
        "-x509",
        "-nodes",
        "-days",
        "2",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
    ]
    authority = [
        "-subj",
        "/CN=Test authority",
        "-keyout",
        "ca.key",
        "-out",
        "ca.pem",
        "-addext",
        "keyUsage=keyCertSign",
    ]
    own = ["-subj", "/CN=Test", "-keyout", "own.key", "-out", "own.pem", "-CA", "ca.pem", "-CAkey", "ca.key"]
    own += ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    for options in (authority, own):
        subprocess.run(request + options, cwd=folder, check=True, capture_output=True)
    return {
        "certificate": str(folder / "own.pem"),
        "private_key": str(folder / "own.key"),
        "authority": str(folder / "ca.pem"),
    }
