"""A real S3 server: SeaweedFS, with one bucket and keys of two kinds."""

import contextlib
import json

from pyarrow import fs

from support.system import CACHE, background, eventually, free_port

SECRET_KEY = "planted-s3-secret"
RIGHTS = {"writer": ["Admin", "Read", "List", "Write"], "reader": ["Read", "List"]}


@contextlib.contextmanager
def serving_s3(folder, address="127.0.0.1"):
    """Gives the variables that reach `s3://bucket` with every right. With the key id `reader` they can only read."""
    identities = [
        {"name": name, "credentials": [{"accessKey": name, "secretKey": SECRET_KEY}], "actions": actions}
        for name, actions in RIGHTS.items()
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    flags = f"""-dir=. -ip=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=64 -master.raftHashicorp
        -volume.max=32 -volume.minFreeSpace=10MiB -filer.localSocket=filer.sock
        -s3 -s3.config=s3.json -s3.ip.bind={address} -s3.localSocket=s3.sock -s3.port.iceberg=0"""
    command = [CACHE / "s3/bin/weed", "server", *flags.split(), *(f"-{name}={port}" for name, port in ports.items())]
    url = f"http://{address}:{ports['s3.port']}"
    with background(folder / "weed.log", *command, cwd=folder):
        eventually(lambda: _takes_writes(url), (folder / "weed.log").read_text)
        yield {
            "AWS_ENDPOINT_URL": url,
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "writer",
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_EC2_METADATA_DISABLED": "true",
        }


def _takes_writes(url):
    s3 = fs.S3FileSystem(
        access_key="writer",
        secret_key=SECRET_KEY,
        region="us-east-1",
        endpoint_override=url,
        allow_bucket_creation=True,
    )
    with contextlib.suppress(OSError):
        s3.create_dir("bucket")
        with s3.open_output_stream("bucket/probe") as stream:
            stream.write(b"probe")
        return True
    return False
