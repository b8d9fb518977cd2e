"""Files, arrays and loaders as streams of batches, with their labels and image preprocessing."""

from layerproof.data._bundles import bundles
from layerproof.data._classes import Classes
from layerproof.data._dataset import Batch, Columns, Dataset, Part
from layerproof.data._images import Preprocessing, is_images, prepare_images, to_pil
from layerproof.data._open import files_of, open_data
from layerproof.data._raw import Inputs, Raw, as_raw, count_rows, is_frame, take
from layerproof.data._schema import Feature, Schema
from layerproof.data._stream import Progress, Stream, blaming, no_progress, readable_labels

__all__ = [
    "Batch",
    "Classes",
    "Columns",
    "Dataset",
    "Feature",
    "Inputs",
    "Part",
    "Preprocessing",
    "Progress",
    "Raw",
    "Schema",
    "Stream",
    "as_raw",
    "blaming",
    "bundles",
    "count_rows",
    "files_of",
    "is_frame",
    "is_images",
    "no_progress",
    "open_data",
    "prepare_images",
    "readable_labels",
    "take",
    "to_pil",
]
