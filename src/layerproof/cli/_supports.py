"""`layerproof supports`: the capabilities that the VNN-LIB 2.0 standard lets a client ask for."""

from typer import Context

from layerproof.cli._terminal import say
from layerproof.errors import LayerproofError

OPERATORS, OPSETS = "--onnx-operators", "--onnx-opset-versions"
ANSWERS = {
    "--vnnlib-versions": "1.0 2.0",
    "--onnx-element-types": "real",
    "--hidden-node-theories": "NH H",
    "--multiple-input-output-theories": "SIO",
    "--multiple-network-theories": "SNET",
    "--multiple-node-comparison-theories": "SNC MNC",
    "--arithmetic-complexity-theories": "BND OUTC LIN",
    "--optimised-disjunctive-reasoning": "false",
    "--serialise-assignments": "false",
}
EPILOG = "\b\nOne of:\n  " + "\n  ".join([*ANSWERS, OPSETS, OPERATORS])


def supports(context: Context) -> None:
    """Report one of the verifier's capabilities, as VNN-LIB 2.0 defines them."""
    if context.args == [OPERATORS]:
        from layerproof.network import onnx_operators

        say(*onnx_operators())
    elif context.args == [OPSETS]:
        from layerproof.network import onnx_opsets

        opsets = onnx_opsets()
        say(str(opsets[0]), str(opsets[-1]))
    elif len(context.args) == 1 and context.args[0] in ANSWERS:
        say(*ANSWERS[context.args[0]].split())
    else:
        raise LayerproofError(f"supports takes one of {', '.join([*ANSWERS, OPSETS, OPERATORS])}")
