"""Peak memory of `guard fit` on ResNet-20, at 10,000 and at 100,000 training inputs."""

import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
from subjects import CACHE, parser

PEAK = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))"


def peak_megabytes(line: list[object]) -> float:
    """From Linux's VmHWM: a child's ru_maxrss would start at its parent's."""
    program = f"{PEAK}; from layerproof.cli import main; main()"
    out = subprocess.check_output([sys.executable, "-c", program, *map(os.fspath, line)], text=True)
    return int(out.partition("VmHWM:")[2].split()[0]) / 1024


def main() -> None:
    data = parser(__doc__).parse_args().data
    table, peaks = pq.read_table(data / "cifar10/train.parquet"), []
    for copies in (1, 10):
        pq.write_table(pa.concat_tables([table] * copies), CACHE / "train.parquet")
        line = ["guard", "fit", f"{data}/cifar_resnet.py:cifar10", "--max-error", "0.02"]
        line += ["--train", CACHE / "train.parquet", "-o", CACHE / "guard.safetensors"]
        peaks.append(peak_megabytes([*line, "--calibration", data / "cifar10/calibration.parquet"]))
        print(f"| {copies * len(table)} inputs | {peaks[-1]:.0f} MB | {peaks[-1] / peaks[0]:.3f} |")


if __name__ == "__main__":
    main()
