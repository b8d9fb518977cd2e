"""Read a whole data set as one batch of plain lists."""

from torch import Tensor

from layerproof.data import Batch, open_data


def read(data, columns=None, *, size=2, **options):
    inputs, ids, labels, faults = [], [], [], {}
    for batch in open_data(data, columns, **options).batches(size):
        faults |= {len(ids) + row: reason for row, reason in batch.faults.items()}
        inputs += batch.inputs.tolist() if isinstance(batch.inputs, Tensor) else batch.inputs
        ids += batch.ids
        labels += batch.labels or []
    return Batch(inputs, ids, labels or None, faults)
