import pytest
import torch

from layerproof.data import Classes, open_data
from layerproof.errors import DataError

IMAGENET = Classes(5, ("tench, Tinca tinca", "crane", "crane", "golf ball", "café"))


def labelled(*labels):
    return open_data((torch.zeros(len(labels), 1), list(labels)))


@pytest.mark.parametrize(
    ("classes", "labels", "indices"),
    [
        (
            IMAGENET,
            ["Tench", "tinca tinca", "golf_ball", "cafe\u0301", 2, "01"],
            [0, 0, 3, 4, 2, 1],
        ),
        (Classes(2, ("A", "a")), ["a", "A"], [1, 0]),
        (Classes(11), ["10", "2", 0, "1.0", "True"], [10, 2, 0, 1, 1]),
        (Classes(3, ("1", "2", "3")), [1, "3"], [0, 2]),
        (Classes(2, ("-1", "+1")), [1, -1], [1, 0]),
    ],
)
def test_labels_map_to_classes(classes, labels, indices):
    assert classes.indices(labels, "data").tolist() == indices


@pytest.mark.parametrize(
    ("classes", "label", "message"),
    [
        (IMAGENET, "crane", "matches classes 1, 2"),
        (IMAGENET, "dog", "'dog' is none of the classes"),
        (Classes(3), 3, "--classes 1,2,3"),
        (Classes(2), -1, "outside"),
        (Classes(2), "dog", "--classes"),
        (Classes(2), None, "no label"),
        (Classes(2, ("1", "2")), 0, "none of the classes"),
    ],
)
def test_bad_labels(classes, label, message):
    with pytest.raises(DataError, match=f"^train: .*{message}"):
        classes.indices([label], "train")


def test_sorted_names_are_used_only_when_all_classes_are_seen():
    datasets = [labelled("dog", "Zebra"), labelled("cat"), labelled("0", "2")]
    classes = Classes.resolve(3, None, datasets)
    assert classes == Classes(count=3, names=["Zebra", "cat", "dog"])
    assert (classes.name(1), Classes(3).name(1)) == ("cat", "1")
    with pytest.raises(DataError, match=r"name 3 classes.*has 4.*--classes"):
        Classes.resolve(4, None, datasets)
    with pytest.raises(DataError, match="has 3 classes, but there are 2"):
        Classes.resolve(3, ["a", "b"], datasets)
