"""Every release must open the files in `stored/`. Add one for a new format, and edit none."""

import json
from pathlib import Path

from graphs import zoo

import layerproof as lp

VERSION_1 = Path(__file__).parent / "stored" / "properties-1.json"


def test_version_1():
    model = zoo.gathering("mean", lambda x, near: x + near - 0.13)
    found = lp.GraphProperties.load(VERSION_1, model)
    assert str(found).splitlines() == [
        "proved: self.on = 1 => class = 1",
        "proved: self.on = 0 and all(neighbour.on = 0) => class = 0",
        "proved: degree >= 1 and all(neighbour.on = 1) => class = 1",
        "refuted: any(neighbour.on = 1) => class = 1",
    ]
    assert found.match(zoo.graph([1, 0, 0, 0], [(0, 1), (0, 3), (2, 3)])).tolist() == [0, 2, 1, 3]
    witness = found[3].counterexample
    assert found[3].match(witness.graph)[witness.node]
    assert zoo.run(model, witness.graph)[witness.node].argmax() == 0
    assert (found[3].substructure.nodes, found[0].precision) == (2, 1)


def test_the_checksum_is_of_the_values_and_not_of_their_layout(tmp_path):
    path = tmp_path / "properties.json"
    path.write_text(json.dumps(json.loads(VERSION_1.read_text()), sort_keys=True, indent=4))
    assert lp.GraphProperties.load(path) == lp.GraphProperties.load(VERSION_1)
