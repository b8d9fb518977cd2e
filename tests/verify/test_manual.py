import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NETWORK = ROOT.parent / "shared/data/nets/acasxu_1_1.nnet"


@pytest.mark.skipif(not NETWORK.exists(), reason="needs the ACAS Xu network")
def test_the_acas_xu_example_proves_two_properties_and_refutes_the_third(tmp_path, monkeypatch):
    page = (ROOT / "docs/verifier.md").read_text(encoding="utf-8")
    schema, code = re.findall(r"```(?:toml|python)\n(.*?)```", page, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    Path("acas.toml").write_text(schema)
    Path(NETWORK.name).symlink_to(NETWORK)
    exec(code, names := {})
    results = names["results"]
    assert [result.status for result in results] == ["unsat", "unsat", "sat"]
    assert results[2].witness["range"] > 55947.691
    assert results[2].witness.outputs.argmin() != 0
