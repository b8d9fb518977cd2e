"""`layerproof graphs infer`, `prove` and `match`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from layerproof.cli import _arguments as arguments
from layerproof.cli import _graphs_show as show
from layerproof.cli._terminal import say, working
from layerproof.cli._verify import Command
from layerproof.errors import LayerproofError

if TYPE_CHECKING:
    from layerproof.graphs import GraphProperties, GraphProperty

app = Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Infer, prove and match properties of graph neural networks.",
)

FORMS = "a TU folder, a .npz file, or file.py:function that returns PyG graphs"
Model = Annotated[str, Argument(metavar="MODEL", help="file.py:factory or package.module:factory")]
Schema = Annotated[
    Path | None, Option(metavar="FILE", help="The features' names, types and ranges, in TOML.")
]
MaxDegree = Annotated[
    int | None, Option(min=0, metavar="D", help="Only graphs with at most D edges into a node.")
]
MaxNodes = Annotated[
    int | None, Option(min=1, metavar="N", help="Only graphs this small, for a graph-level model.")
]
Draw = Annotated[Path | None, Option(metavar="FILE.svg", help="Draw each property as a graph.")]
Seed = Annotated[int, Option(min=0, metavar="N", help="For everything random.")]


@app.command()
def infer(
    model: Model,
    data: Annotated[str, Option(metavar="GRAPHS", help=f"The graphs: {FORMS}.")],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="The JSON file to write.")
    ] = None,
    weights: arguments.Weights = None,
    schema: Schema = None,
    task: Annotated[
        str | None, Option(metavar="node|graph", help="By default, as the outputs show.")
    ] = None,
    regression: Annotated[
        bool | None,
        Option("--regression/--classification", help="By default, as the labels suggest."),
    ] = None,
    max_properties: Annotated[int, Option(min=1, metavar="N", help="The most to report.")] = 20,
    max_degree: MaxDegree = None,
    max_nodes: MaxNodes = None,
    budget: Annotated[float, Option(metavar="S", help="Seconds for all proofs.")] = 30,
    seed: Seed = 0,
    device: arguments.Device = None,
    draw: Draw = None,
    report: arguments.Report = None,
    as_json: arguments.Json = False,
) -> None:
    """Find what a graph model does, and prove as much of it as holds for every graph."""
    _check_outputs([output, draw, report], model, data, weights, schema)
    from layerproof.graphs import infer_graph_properties
    from layerproof.models import load_model

    with working() as progress:
        found = infer_graph_properties(
            load_model(model, weights),
            data,
            task=task,
            schema=schema,
            regression=regression,
            max_properties=max_properties,
            max_degree=max_degree,
            max_nodes=max_nodes,
            budget=budget,
            seed=seed,
            device=device,
            progress=progress,
        )
    if output:
        found.save(output)
    _write(found, model, draw, report)
    if as_json:
        print(found.to_json())
    else:
        show.properties(found)
        say(*(f"Saved {path}" for path in (output, draw, report) if path))


@app.command(cls=Command)
def prove(
    model: Model,
    text: Annotated[
        str, Argument(metavar="PROPERTY", help="As in 'any(neighbour.visited = 1) => class = 1'.")
    ],
    weights: arguments.Weights = None,
    schema: Schema = None,
    data: Annotated[
        str | None, Option(metavar="GRAPHS", help="Graphs that show the features' ranges.")
    ] = None,
    max_degree: MaxDegree = None,
    max_nodes: MaxNodes = None,
    directed: Annotated[
        bool | None,
        Option("--directed/--undirected", help="By default directed, unless --data is not."),
    ] = None,
    timeout: Annotated[float, Option(metavar="S", help="Seconds.")] = 60,
    seed: Seed = 0,
    device: arguments.Device = None,
    draw: Draw = None,
    report: arguments.Report = None,
    as_json: arguments.Json = False,
) -> None:
    """Does a property hold on every graph? Prints proved, refuted, empty or unknown."""
    _check_outputs([draw, report], model, data, weights, schema)
    from layerproof.graphs import prove_graph_property
    from layerproof.models import load_model

    limits: dict[str, Any] = {"max_degree": max_degree, "max_nodes": max_nodes}
    with working():
        found = prove_graph_property(
            load_model(model, weights),
            text.strip(),
            data,
            schema=schema,
            directed=directed,
            timeout=timeout,
            seed=seed,
            device=device,
            **limits,
        )
    _write(found, model, draw, report)
    if as_json:
        print(json.dumps(show.record(found), indent=2))
    else:
        show.verdict(found)
        say(*(f"Saved {path}" for path in (draw, report) if path))


@app.command()
def match(
    model: Model,
    data: Annotated[str, Argument(metavar="GRAPHS", help=f"The graphs: {FORMS}.")],
    properties: Annotated[Path, Option(metavar="FILE", help="What `graphs infer` wrote.")],
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="The CSV file to write.")
    ],
    weights: arguments.Weights = None,
    as_json: arguments.Json = False,
) -> None:
    """Write the first property that applies to each node or graph."""
    arguments.check_output(output, model, data, weights, properties)
    from layerproof.graphs import GraphProperties
    from layerproof.models import load_model
    from layerproof.store import csv_rows

    with working():
        found = GraphProperties.load(properties, load_model(model, weights))
        rows = found.table(data)
    with csv_rows(output) as write:
        write(list(rows[0]))
        for row in rows:
            write(list(row.values()))
    matched = sum(row["property"] is not None for row in rows)
    if as_json:
        print(json.dumps({"instances": len(rows), "matched": matched}, indent=2))
    else:
        say(f"{matched:,} of {len(rows):,} {found.domain.head.task}s match.", f"Saved {output}")


def _check_outputs(outputs: list[Path | None], *inputs: str | Path | None) -> None:
    taken = set()
    for path in filter(None, outputs):
        arguments.check_output(path, *inputs)
        if path.resolve() in taken:
            raise LayerproofError(f"{path}: is named for two outputs; give each its own file")
        taken.add(path.resolve())


def _write(
    found: "GraphProperties | GraphProperty", model: str, draw: Path | None, report: Path | None
) -> None:
    from layerproof.store import atomic_write
    from layerproof.usercode import function_name

    if draw:
        with atomic_write(draw) as file:
            file.write(found.draw().encode())
    if report:
        from layerproof.report import graphs_page, write_page

        write_page(report, graphs_page(found, function_name(model)))
