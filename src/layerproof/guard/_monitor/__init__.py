"""Watch a guard in use, and raise an alarm when its inputs drift from the calibration set."""

from layerproof.guard._monitor.monitor import Monitor
from layerproof.guard._monitor.window import Window

__all__ = ["Monitor", "Window"]
