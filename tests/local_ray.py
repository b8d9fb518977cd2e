"""A small Ray cluster on loopback, in a process of its own, that contacts nothing else."""

import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from unittest import mock

ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # On any system, this keeps Ray from trading 127.0.0.1 for the machine's outward address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # On a busy machine, workers would otherwise give way to every other process.
    "RAY_worker_niceness": "0",
}


@contextmanager
def local_ray(cpus=2):
    """Gives the address. Enter it before importing Ray, which reads the environment once."""
    with (
        # Given no token, Ray would leave one in the user's home folder.
        mock.patch.dict(os.environ, ENVIRONMENT, RAY_AUTH_TOKEN=secrets.token_hex()),
        tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder,
        subprocess.Popen(
            [sys.executable, __file__, str(cpus), folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as head,
    ):
        try:
            address = next((line for line in head.stdout if line.startswith("127.0.0.1:")), None)
            assert address, "Ray did not start on loopback"
            yield address.strip()
        finally:
            head.communicate("\n")


def serve(cpus, folder):
    """Until a line comes, or the starting process ends."""
    import ray

    # With the dashboard and the statistics off, Ray still starts the dashboard's process for its
    # statistics module, which asks cloud metadata addresses before it looks at that setting.
    with mock.patch("ray._private.node.Node.start_api_server"):
        context = ray.init(
            "local",
            num_cpus=cpus,
            num_gpus=0,
            object_store_memory=100 << 20,
            include_dashboard=False,
            log_to_driver=False,
            logging_level="error",
            _node_ip_address="127.0.0.1",
            _temp_dir=folder,
        )
    try:
        os.write(1, f"{context.address_info['gcs_address']}\n".encode())
        sys.stdin.readline()
    finally:
        ray.shutdown()


if __name__ == "__main__":
    serve(int(sys.argv[1]), sys.argv[2])
