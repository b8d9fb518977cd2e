"""Runs jobs in single-threaded workers, here or on a Ray cluster. A worker may die or hang."""

from layerproof.parallel._host import Failure, WorkerError, stop_time
from layerproof.parallel._journal import Journal, open_journal, stamp
from layerproof.parallel._local import can_fork
from layerproof.parallel._threads import cores, one_blas_thread, one_torch_thread
from layerproof.parallel._workers import Workers, run_jobs

__all__ = [
    "Failure",
    "Journal",
    "WorkerError",
    "Workers",
    "can_fork",
    "cores",
    "one_blas_thread",
    "one_torch_thread",
    "open_journal",
    "run_jobs",
    "stamp",
    "stop_time",
]
