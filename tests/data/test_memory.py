import numpy as np
import pytest
import torch
from data.reading import read
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, StackDataset, TensorDataset

from layerproof.data import Classes, open_data
from layerproof.errors import DataError

X = torch.arange(10.0).view(5, 2)
Y = torch.tensor([0, 1, 1, 0, 1])


class Stream(IterableDataset):
    def __iter__(self):
        return zip(X, Y.tolist(), strict=True)


@pytest.mark.parametrize(
    "data",
    [
        (X, Y),
        [X, Y],
        (X.numpy(), Y.tolist()),
        (X.tolist(), np.eye(2)[Y]),
        TensorDataset(X, Y),
        Stream(),
        DataLoader(TensorDataset(X, Y), batch_size=3),
        [(X[:3], Y[:3]), (X[3:], Y[3:])],
    ],
)
def test_labelled_forms(data):
    found = read(data)
    assert (found.inputs, found.labels, found.ids) == (X.tolist(), Y.tolist(), list("01234"))


@pytest.mark.parametrize(
    "data",
    [X, X.tolist(), [X[:3], X[3:]], TensorDataset(X), DataLoader(TensorDataset(X), batch_size=2)],
)
def test_unlabelled_forms(data):
    found = read(data)
    assert (found.inputs, found.labels) == (X.tolist(), None)


def test_a_generator_is_not_used_up_early():
    dataset = open_data((X, Y) for _ in range(2))
    assert Classes.resolve(2, None, [dataset]).names is None
    assert [batch.ids[0] for batch in dataset.batches(2)] == ["0", "5"]


def test_the_label_key_is_never_an_input():
    samples = StackDataset(ids=X, mask=X, labels=Y)
    for data in (samples, DataLoader(samples, batch_size=5), {"ids": X, "mask": X, "label": Y}):
        (batch,) = open_data(data).batches(5)
        assert (list(batch.inputs), batch.labels) == (["ids", "mask"], Y.tolist())


def test_several_inputs():
    samples = StackDataset(TensorDataset(X, -X), Y)
    for data in (((X, -X), Y), samples, DataLoader(samples, batch_size=5)):
        (batch,) = open_data(data).batches(5)
        torch.testing.assert_close(batch.inputs, (X, -X))
        assert isinstance(batch.inputs, tuple)


def test_sentences_and_images():
    samples = StackDataset(["a", "b"], ["no", "yes"])
    for data in ((["a", "b"], ["no", "yes"]), samples, DataLoader(samples, batch_size=2)):
        assert (read(data).inputs, read(data).labels) == (["a", "b"], ["no", "yes"])
    images = [Image.new("L", (2, 2))] * 2
    assert read(images).inputs == read(StackDataset(images, [0, 1])).inputs == images


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((X, Y[:2]), "5 inputs but 2 labels"),
        ([(X, Y[:2])], "5 inputs but 2 labels"),
        ((X, X, Y), r"\(\(a, b\), y\)"),
        (X[:0], "no rows"),
        ([], "no rows"),
        (iter([]), "no rows"),
        (None, "NoneType"),
        ((1 / row for row in [0]), "ZeroDivisionError"),
    ],
)
def test_bad_data(data, message):
    with pytest.raises(DataError, match=f"^training data: .*{message}"):
        read(data, name="training data")
