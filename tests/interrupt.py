"""Kill a whole command at a chosen point."""

import os
import signal
import subprocess
import sys
import time


def kill_when(ready, *words):
    """Run `layerproof WORDS` until `ready()`, and then kill it and its processes."""
    line = [sys.executable, "-m", "layerproof", *map(str, words)]
    with subprocess.Popen(line, start_new_session=True) as command:
        try:
            while not ready():
                assert command.poll() is None, "the command ended by itself"
                time.sleep(0.02)
        finally:
            if command.poll() is None:
                os.killpg(command.pid, signal.SIGKILL)


def lines_in(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0
