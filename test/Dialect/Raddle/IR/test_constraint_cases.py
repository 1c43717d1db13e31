import re
from pathlib import Path

HERE = Path(__file__).parent
OPS = HERE.parents[3] / "include/raddle/Dialect/Raddle/IR/RaddleOps.td"


def test_each_numbered_constraint_has_a_failing_case():
    constraints = set()
    for definition in re.split(r"^def ", OPS.read_text(), flags=re.MULTILINE)[1:]:
        name = re.search(r'"(\w+)"', definition)[1]
        constraints |= {f"{name}_c{number}" for number in re.findall(r"\(C(\d+)\)", definition)}
    cases = set(re.findall(r"func\.func @(\w+_c\d+)\(", (HERE / "invalid.mlir").read_text()))
    assert "sdpa_c1" in constraints
    assert cases == constraints
