"""Rules for the source tree: what needs a lit test, and what may include what."""

import re
from pathlib import Path

import pytest
from environment import SOURCE_DIR
from harness import optimize

LIB = SOURCE_DIR / "lib"
KERNELS = LIB / "Kernels"
SHARED = {"Emit", "Common"}


def sources(folder):
    return [path for path in folder.rglob("*") if path.suffix in (".cpp", ".h")]


def lit_tests(folder):
    paths = [path for path in folder.rglob("*") if path.suffix in (".mlir", ".test") and "Inputs" not in path.parts]
    return {path: path.read_text() for path in paths}


def test_each_pass_has_a_lit_test_that_is_named_after_it():
    passes = re.findall(
        r"(?m)^ +--((?:plan-|raddle-|convert-[\w-]*(?:raddle|tile))[\w-]*) +- {3}", optimize("", "--help")
    )
    assert "raddle-fuse" in passes
    # These passes are tested in a file or a folder with another name.
    homes = {"raddle-lower-to-nvvm": "every-op"}
    tests = lit_tests(SOURCE_DIR / "test")

    def is_tested(name):
        home = homes.get(name, name.partition("-")[2]).replace("-", "")
        return any(
            home in (path.stem.replace("-", ""), path.parent.name.lower())
            and re.search(rf"RUN: .*--{name}\b", text)
            and "FileCheck" in text
            for path, text in tests.items()
        )

    assert [name for name in passes if not is_tested(name)] == []


def reported_names(variable):
    """The names that reports give to an algorithm: one for each of the forms that its file names."""
    definition = re.compile(rf'Algorithm {variable} =[^"]*"(.*?)"')
    [source] = filter(definition.search, map(Path.read_text, sources(KERNELS)))
    name = definition.search(source)[1]
    forms = re.findall(r'"(.*?)"', "".join(re.findall(r"(?s)nameForm\(.*?;", source)))
    return [name, *(f"{name} ({form})" for form in forms)]


def test_each_algorithm_has_a_lit_test_for_each_form_and_family():
    algorithms = re.findall(r"(?m)^ALGORITHM\((\w+), (\w+)\)", (KERNELS / "Algorithms.def").read_text())
    assert algorithms
    tested = {
        (family.replace("_", ""), name)
        for text in lit_tests(SOURCE_DIR / "test/Kernels").values()
        for family in re.findall(r"CHECK-LABEL: gpu.func @(\w+)_\d", text)
        for name in re.findall(r'REPORT-SAME: "(.*)"', text)
    }
    for family, variable in algorithms:
        names = reported_names(variable)
        assert any((family.lower(), name) in tested for name in names), f"no test of {variable} for {family}"
        assert set(names[1:] or names) <= {name for _, name in tested}


def includes(source):
    """The project's own files that `source` includes."""
    for name in re.findall(r'(?m)^#include "(.*)"', source.read_text()):
        places = (folder / name for folder in (source.parent, KERNELS, SOURCE_DIR / "include"))
        if found := next(filter(Path.exists, places), None):
            yield found.resolve()


def test_the_bindings_include_nothing_of_llvm():
    """The pack for a GPU compiles them for another Python, without LLVM's headers."""
    pending, seen = [path for path in (SOURCE_DIR / "python/native").glob("*.cpp") if path.stem != "Frontend"], set()
    while pending:
        seen.add(source := pending.pop())
        assert not re.search(r'#include "(llvm|mlir)/', source.read_text()), source
        pending += set(includes(source)) - seen
    assert len(seen) > 10


def test_kernels_include_no_other_family():
    def part_of(path):
        return Path(path.relative_to(KERNELS).parts[0]).stem

    for source in sources(KERNELS):
        own = part_of(source)
        allowed = {"Emit": {"Emit"}, "Registry": {"Algorithms", *SHARED}}.get(own, {own, *SHARED})
        assert {part_of(path) for path in includes(source) if path.is_relative_to(KERNELS)} <= allowed, source


@pytest.mark.parametrize("root", [LIB, SOURCE_DIR / "include/raddle"], ids=["lib", "include"])
def test_graph_passes_include_neither_kernels_nor_scheduling(root):
    files = sources(root / "Dialect/Raddle/Transforms")
    assert files
    for source in files:
        for path in includes(source):
            assert not {"Kernels", "Scheduling"} & set(path.relative_to(SOURCE_DIR).parts), (source, path)
