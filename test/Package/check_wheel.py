"""Uses the wheel at $RADDLE_WHEEL as a new user would. scripts/check-wheel runs this; scripts/test does not."""

import os
import re
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from environment import SHARED_BYTECODE, SOURCE_DIR

WHEEL = Path(os.environ["RADDLE_WHEEL"])
GRAPH = SOURCE_DIR / "examples" / "transformer_block.mlir"
SYSTEM_LIBRARIES = r"ld-linux-x86-64|linux-vdso|lib(c|m|gcc_s|stdc\+\+|z)"
NOTICES = {
    "llvm": ["LLVM Exceptions", "END OF TERMS AND CONDITIONS", "Henry Spencer", "Alexander Peslyak"],
    "nanobind": ["Wenzel Jakob", "Redistributions in binary form"],
    "python": ["PYTHON SOFTWARE FOUNDATION LICENSE"],
    "robin-map": ["Goetghebuer-Planchon", "DEALINGS IN THE"],
    "unicode": ["Unicode, Inc.", "written authorization"],
    "xxhash": ["Yann Collet", "SUCH DAMAGE"],
    "zlib": ["Mark Adler", "may not be removed"],
    "zstd": ["Yann Collet", "Redistributions in binary form"],
}


class Installation:
    """A virtual environment that knows nothing of the checkout, CUDA or LLVM."""

    def __init__(self, folder, *requirements):
        self.folder = folder
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--quiet", "--no-compile"]
        constraints = [f"--constraint={path}" for path in SOURCE_DIR.glob("requirements/*.txt")]
        subprocess.run([*pip, *constraints, *requirements], env=os.environ | {"PYTHONPATH": ""}, check=True)
        self.prefix = Path(self.run("python", "-m", "raddle", "--prefix").strip())
        assert self.prefix.is_relative_to(folder)

    def run(self, *command, status=0, **variables):
        environment = {
            "PATH": f"{self.folder}/bin:/usr/bin:/bin",
            "RADDLE_CACHE_DIR": "",
            **SHARED_BYTECODE,
            **variables,
        }
        done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert done.returncode == status, done.stdout
        return done.stdout


@pytest.fixture(autouse=True)
def elsewhere(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    return Installation(tmp_path_factory.mktemp("bare"), WHEEL)


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    installation = Installation(tmp_path_factory.mktemp("full"), f"{WHEEL}[ptxas]", "lit")
    # Borrowing PyTorch saves installing 5 GB.
    (installation.prefix.parent / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return installation


def test_the_size():
    assert WHEEL.stat().st_size <= 100e6


def test_auditwheel_confirms_its_manylinux_tag():
    verdict = subprocess.check_output([sys.executable, "-m", "auditwheel", "show", WHEEL], text=True)
    [tag] = re.findall(r'consistent with the following platform tag: "(.*?)"', " ".join(verdict.split()))
    assert tag.startswith("manylinux_") and WHEEL.name.endswith(f"{tag}.whl")


def test_it_carries_the_notices_of_what_it_holds(bare):
    notices = {path.parent.name: path.read_text() for path in bare.prefix.glob("share/licenses/*/LICENSE.txt")}
    assert notices.keys() == NOTICES.keys()
    assert [(name, words) for name in NOTICES for words in NOTICES[name] if words not in notices[name]] == []
    # auditwheel copies a library as libNAME-HASH.so.
    copied = {path.name.removeprefix("lib").partition("-")[0] for path in bare.prefix.parent.glob("raddle.libs/*")}
    assert copied <= notices.keys()


def test_it_names_no_folder_of_this_machine():
    folders = [*(f"{path}/" for path in SOURCE_DIR.iterdir()), sysconfig.get_path("include")]
    named = re.compile("|".join(map(re.escape, folders)).encode())
    with zipfile.ZipFile(WHEEL) as wheel:
        assert [name for name in wheel.namelist() if named.search(wheel.read(name))] == []


def test_it_needs_only_common_libraries(bare):
    binaries = [*bare.prefix.glob("bin/*"), *bare.prefix.rglob("*.so")]
    assert len(binaries) == 11
    for binary in binaries:
        for name, place in re.findall(r"(?m)^\s*(?:/\S*/)?(\S+)\.so\S* (.*)", bare.run("ldd", binary)):
            assert re.fullmatch(SYSTEM_LIBRARIES, name) or str(bare.folder) in place, (binary, name)


def test_python_loads_none_of_the_extra_dialects(bare):
    [module] = bare.prefix.glob("_native*.so")
    assert "libraddle_opt" not in bare.run("ldd", module)
    has_spirv = [
        b"spirv.FAdd" in (bare.prefix / f"lib/libraddle_{name}.so").read_bytes() for name in ("compiler", "opt")
    ]
    assert has_spirv == [False, True]


def test_it_hides_its_llvm(bare):
    symbols = bare.run("nm", "--dynamic", "--defined-only", "--demangle", bare.prefix / "lib/libraddle_compiler.so")
    assert re.search(r"(?m)^\w+ \w raddle::", symbols)
    assert not re.search(r"(?m)^\w+ \w (llvm::|mlir::|LLVM)", symbols)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/reference/tools.md",
        *(f"docs/guide/{name}.md" for name in ["getting-started", "python", "shipping", "testing"]),
    ],
)
def test_the_manual(full, page):
    full.run("python", SOURCE_DIR / "test/docs/manual.py", SOURCE_DIR / page)


def test_cmake_finds_the_c_runtime_alone(bare):
    def configure(example, status):
        source = SOURCE_DIR / "examples" / example
        return bare.run("cmake", "-S", source, "-B", example, f"-DCMAKE_PREFIX_PATH={bare.prefix}", status=status)

    configure("llama", 0)
    bare.run("cmake", "--build", "llama")
    assert "usage" in bare.run("llama/generate", status=2)
    assert "install a checkout" in " ".join(configure("compiler", 1).split())


def test_the_extra_brings_ptxas(full):
    assert f"{full.prefix.parent}/nvidia/" in full.run("python", "-m", "raddle")
    full.run("raddle-compile", GRAPH, "--emit=cubin", "-o", "all.cubin")
    assert Path("all.cubin").read_bytes().startswith(b"\x7fELF")


def test_ptxas_may_come_from_a_toolkit(bare, full):
    toolkit = full.prefix.parent / "nvidia/cu13"
    for variables in [{"CUDA_HOME": str(toolkit)}, {"PATH": f"{bare.folder}/bin:{toolkit}/bin"}]:
        assert f"{toolkit}/bin/ptxas" in bare.run("python", "-m", "raddle", **variables)


@pytest.mark.parametrize(
    ("command", "status", "advice"),
    [
        (["python", "-m", "raddle"], 0, "pip install torch"),
        (["python", "-c", "import raddle.torch"], 1, "pip install --upgrade torch"),
        (["python", "-c", "import raddle.ops"], 1, "pip install --upgrade torch"),
        (["python", "-c", f"import raddle; raddle.compile('{GRAPH}')"], 0, "extra [ptxas]"),
        (["raddle-compile", GRAPH, "-o", "block.rdl"], 0, "extra [ptxas]"),
        (["raddle-compile", GRAPH, "-o", "block.cubin", "--emit=cubin"], 1, "extra [ptxas]"),
        (["raddle-run", GRAPH, "--device=cuda"], 1, "NVIDIA's driver"),
    ],
)
def test_a_missing_piece_says_how_to_get_it(bare, command, status, advice):
    assert advice in bare.run(*command, status=status, PATH=f"{bare.folder}/bin", RADDLE_CUDA_DRIVER="./absent.so")


def test_without_the_simulator(bare, request):
    simulator = bare.prefix / "lib/libraddle_sim.so"
    hidden = simulator.rename(simulator.with_name("hidden"))
    request.addfinalizer(lambda: hidden.rename(simulator))
    assert "install Raddle again" in bare.run("raddle-run", GRAPH, "--device=sim", status=1)
