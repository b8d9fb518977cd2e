"""`layerproof supports`: the capabilities that the VNN-LIB 2.0 standard lets a client ask for."""

from typer import Context

from layerproof.cli._terminal import say
from layerproof.errors import LayerproofError

OPERATORS = "--onnx-operators"
ANSWERS = {
    "--vnnlib-versions": "1.0 2.0",
    "--onnx-opset-versions": "7 23",
    "--onnx-element-types": "real",
    "--hidden-node-theories": "NH H",
    "--multiple-input-output-theories": "SIO",
    "--multiple-network-theories": "SNET",
    "--multiple-node-comparison-theories": "SNC MNC",
    "--arithmetic-complexity-theories": "BND OUTC LIN",
    "--optimised-disjunctive-reasoning": "false",
    "--serialise-assignments": "false",
}
EPILOG = "\b\nOne of:\n  " + "\n  ".join([*ANSWERS, OPERATORS])


def supports(context: Context) -> None:
    """Report one of the verifier's capabilities, as VNN-LIB 2.0 defines them."""
    if context.args == [OPERATORS]:
        from layerproof.network._onnx_rules import RULES

        say(*sorted(RULES))
    elif len(context.args) == 1 and context.args[0] in ANSWERS:
        say(*ANSWERS[context.args[0]].split())
    else:
        raise LayerproofError(f"supports takes one of {', '.join([*ANSWERS, OPERATORS])}")
