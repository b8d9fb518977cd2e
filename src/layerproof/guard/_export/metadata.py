"""What the file says about itself."""

import json

import onnx

from layerproof.guard._export.exported import Port
from layerproof.guard._record import Record

FORMAT, VERSION = "layerproof.guarded", 1


def ports(proto: onnx.ModelProto) -> tuple[Port, ...]:
    return tuple(
        Port(
            name=value.name,
            dtype=onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type).name,
            shape=tuple(d.dim_param or d.dim_value for d in value.type.tensor_type.shape.dim),
        )
        for value in proto.graph.input
    )


def annotate(proto: onnx.ModelProto, record: Record, expects: str) -> None:
    """Three values are plain text, and the others JSON."""
    summary, images = record.summary, record.form.images
    values = {
        "version": VERSION,
        "threshold": summary.threshold,
        "guarantee": summary.guarantee and summary.guarantee.model_dump(),
        "classes": record.class_names,
        "checks": summary.checks,
        "views": summary.views,
        "inputs": [port.model_dump() for port in ports(proto)],
        "preprocessing": images and images.model_dump(),
        "features": record.columns and record.columns.features,
    }
    texts = {"format": FORMAT, "method": summary.method, "expects": expects}
    onnx.helper.set_model_props(proto, texts | {k: json.dumps(v) for k, v in values.items()})
    proto.producer_name, proto.producer_version = "layerproof", ""
    proto.doc_string = f"A classifier and its guard. Act only where `accepted` is true. {expects}"
