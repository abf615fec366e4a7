"""A real MinIO on loopback, and the environment that points an S3 client at it and nowhere else."""

import os
import subprocess

import fsspec

from tests.support.ports import reserve_port
from tests.support.programs import need
from tests.support.servers import eventually

KEY, SECRET = "ilstd-tests", "not-a-real-secret"


def s3_environment(port, secret=SECRET):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "*",
    }


class Minio:
    def __init__(self, directory):
        self._directory, self._program = directory, need("minio")
        self.port = reserve_port(self)
        self.environment = s3_environment(self.port)
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *details):
        self.kill()

    def start(self):
        environment = {
            "HOME": str(self._directory),
            "MINIO_ROOT_USER": KEY,
            "MINIO_ROOT_PASSWORD": SECRET,
            "MINIO_UPDATE": "off",
            "MINIO_CALLHOME_ENABLE": "off",
            "MINIO_BROWSER": "off",
        }
        log = self._directory / "minio.log"
        command = [self._program, "server", f"--address=127.0.0.1:{self.port}"]
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [*command, self._directory / "objects"],
                env=environment,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        eventually(lambda: "API:" in log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def files(self):
        """An fsspec file system for the test's own use. Set `environment` in this process first."""
        where = self.environment["AWS_ENDPOINT_URL"]
        return fsspec.filesystem(
            "s3", endpoint_url=where, key=KEY, secret=SECRET, use_listings_cache=False
        )
