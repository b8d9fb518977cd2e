"""`layerproof guard ...`"""

from typer import Typer

from layerproof.cli import _guard_evaluate, _guard_export, _guard_fit, _guard_monitor, _guard_score
from layerproof.cli._guard_arguments import with_given

app = Typer(no_args_is_help=True, help="Reject the inputs that are beyond a classifier's ability.")

for command in (
    _guard_fit.fit,
    _guard_score.score,
    _guard_evaluate.evaluate,
    _guard_score.beyond,
    _guard_evaluate.compare,
    _guard_fit.calibrate,
    _guard_export.export,
    _guard_monitor.monitor,
):
    app.command()(with_given(command))
