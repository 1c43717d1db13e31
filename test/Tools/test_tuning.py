"""raddle-run --tune and the tuning file. The times are those of a script, for a driver that wraps the simulator."""

import fcntl
import json
import re
import subprocess
import time
from pathlib import Path

import pytest
from environment import BUILD_DIR
from harness import ToolError, check, optimize

TWICE = """
!t = tensor<4096xf32>
func.func @main(%x: !t) -> !t {
  %y = arith.addf %x, %x : !t
  return %y : !t
}
"""
PRODUCT = """
func.func @main(%a: tensor<256x128xf16>, %b: tensor<128x256xf16>) -> tensor<256x256xf16> {
  %c = raddle.matmul %a, %b {} : (tensor<256x128xf16>, tensor<128x256xf16>) -> tensor<256x256xf16>
  return %c : tensor<256x256xf16>
}
"""
TWO_KERNELS = """
!t = tensor<4096xf32>
!u = tensor<49152xf32>
func.func @main(%x: !t, %u: !u) -> (!t, tensor<48xf32>) {
  %y = arith.addf %x, %x : !t
  %rows = raddle.reshape %u : (!u) -> tensor<48x1024xf32>
  %sums = raddle.reduce sum %rows {dims = array<i64: 1>} : (tensor<48x1024xf32>) -> tensor<48xf32>
  return %y, %sums : !t, tensor<48xf32>
}
"""
LOCKS = Path("/proc/locks")
SMALL_TILE = {"tile": [16, 32, 32], "warps": [1, 1], "stages": 2}


@pytest.fixture(autouse=True)
def surroundings(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RADDLE_PTXAS", "")
    monkeypatch.setenv("RADDLE_CUDA_DRIVER", str(BUILD_DIR / "lib/libraddle_timing_driver.so"))


def tool(*command, graph):
    done = subprocess.run(command, input=graph, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode in (0, 1), done.stdout
    if done.returncode:
        raise ToolError(done.stdout)
    return done.stdout


@pytest.fixture
def tune(monkeypatch):
    def run(graph, script="", *flags, target="sm_89"):
        monkeypatch.setenv("TEST_DRIVER_SCRIPT", script)
        return tool("raddle-run", "-", "--tune", "--tuning=t.json", f"--target={target}", *flags, graph=graph)

    return run


def entries(chip="sm_89"):
    with open("t.json") as file:
        return json.load(file)["chips"][chip]


def shapes(log):
    """Each launch as THREADSxBLOCKS."""
    return [f"{threads}x{blocks}" for blocks, threads in re.findall(r"grid (\d+)x1x1, (\d+) threads", log)]


def fingerprints(graph):
    return re.findall(r"^kernel (\w+):", tool("raddle-run", "-", "--list-schedules", graph=graph), re.MULTILINE)


def write(graph, schedule, chip="sm_89"):
    [fingerprint] = fingerprints(graph)
    with open("t.json", "w") as file:
        json.dump({"raddle_tuning": 1, "chips": {chip: {fingerprint: {"schedule": schedule}}}}, file)


def tuned(graph, **options):
    return check(graph, flags=["--tuning=t.json"], **options).log


def test_the_scripted_winner_is_written_and_compiled(tune):
    assert shapes(check(TWICE).log) == ["128x8"]
    # The best is two steps away, and each step is faster.
    log = tune(TWICE, "128x8=50 256x4=40 512x2=30", "--check")
    [entry] = entries().values()
    assert entry["schedule"] == {"tile": [1, 2048], "warps": [16], "stages": 1, "tma": False, "cluster": 1}
    assert (entry["us"], entry["untuned_us"]) == (30, 50)
    assert shapes(log) == shapes(tuned(TWICE)) == ["512x2"]
    assert "reqntid 512" in tool("raddle-compile", "--target=sm_89", "--tuning=t.json", "--emit=ptx", graph=TWICE)
    assert "array<i32: 512" in optimize(TWICE, "--raddle-lower-to-nvvm=target=sm_89 tuning=t.json")
    assert "warps = [16]" in optimize(TWICE, "--raddle-fuse", "--raddle-apply-tuning=target=sm_89 file=t.json")
    assert shapes(tuned(TWICE, target="sm_80")) == ["128x8"]


@pytest.mark.parametrize(
    ("what", "said"),
    [
        ("spill", "dropped: it spills"),
        ("skip", "dropped: result 0 differs"),
        ("refuse", "dropped: cannot run kernel"),
        ("99", "warps = [8]>: 99.0 us"),
    ],
)
def test_a_candidate_that_is_wrong_or_barely_faster_loses(tune, what, said):
    log = tune(TWICE, f"256x4={what}")
    assert said in log
    assert shapes(log) == ["128x8"]


def test_kernels_are_tuned_together_and_judged_apart(tune):
    assert shapes(check(TWO_KERNELS).log) == ["128x48", "128x8"]
    # Both are candidates of the first round.
    assert shapes(tune(TWO_KERNELS, "256x8=skip 256x48=20 64x16=30")) == ["256x48", "64x16"]


def test_tuning_adds_to_the_file(tune):
    write(PRODUCT, SMALL_TILE)
    tune(TWICE, "256x4=40")
    tune(TWICE, "64x16=40", target="sm_80")
    assert len(entries()) == 2
    assert shapes(tuned(PRODUCT) + tuned(TWICE) + tuned(TWICE, target="sm_80")) == ["32x128", "256x4", "64x16"]
    tune(TWICE)
    assert shapes(tuned(PRODUCT) + tuned(TWICE)) == ["32x128", "128x8"]


def test_an_artifact_is_tuned_through_its_graph(tune):
    tool("raddle-compile", "--target=sm_89", "-o", "a.rdl", graph=TWICE)
    tune(TWICE, "256x4=40")
    assert shapes(tool("raddle-run", "a.rdl", "--tune", "--check", graph="")) == ["256x4"]
    with open("raddle-tuning.json") as file:
        assert json.load(file)["chips"]["sm_89"] == entries()


def test_a_pinned_schedule_wins(tune):
    pinned = PRODUCT.replace(
        "{}", "{raddle.schedule = #raddle.schedule<tile = [64, 64, 32], warps = [2, 1], stages = 2>}"
    )
    write(pinned, SMALL_TILE)
    assert shapes(tuned(PRODUCT) + tuned(pinned)) == ["32x128", "64x16"]
    assert "left alone: the source pins its schedule" in tune(pinned)


def test_a_kernel_that_runs_its_general_variant_is_left_alone(tune):
    graph = PRODUCT.replace("256x128", "256x?").replace("128x256", "?x256")
    assert "left alone: these sizes do not launch" in tune(graph, "", "--shape=256x13")


def attention(queries, keys):
    q, k = f"tensor<1x4x{queries}x64xbf16>", f"tensor<1x1x{keys}x64xbf16>"
    return f"""func.func @main(%q: {q}, %k: {k}, %v: {k}) -> {q} {{
      %o = raddle.sdpa %q, %k, %v : ({q}, {k}, {k}) -> {q}
      return %o : {q}
    }}"""


def unary(op, before, after):
    return f"""func.func @main(%x: tensor<{before}>) -> tensor<{after}> {{
      %y = raddle.{op} : (tensor<{before}>) -> tensor<{after}>
      return %y : tensor<{after}>
    }}"""


FAMILIES = {
    "product": PRODUCT,
    "attention": attention(130, 130),
    "decoding": attention(1, 300),
    "softmax": unary("softmax %x {dim = 1}", "3x20000xf16", "3x20000xf16"),
    "columns": unary("reduce max %x {dims = array<i64: 0>}", "100x72xf32", "72xf32"),
    "transpose": unary("transpose %x {permutation = array<i64: 1, 0>}", "100x72xf16", "72x100xf16"),
    "scan": unary("scan sum %x {dim = 1}", "9x700xf32", "9x700xf32"),
}


@pytest.mark.parametrize(
    ("family", "target"), [*((family, "sm_90a") for family in FAMILIES), ("product", "sm_80"), ("attention", "sm_80")]
)
def test_every_candidate_is_right(tune, family, target):
    log = tune(FAMILIES[family], "", "--check", target=target)
    assert "dropped" not in log
    assert log.count(": 100.0 us") >= 5


def test_the_fingerprint_follows_the_kernel_alone():
    # Files that users hold are keyed by this.
    assert fingerprints(PRODUCT) == ["38b94be8467031c7"]
    renamed = "\n\n" + PRODUCT.replace("%a", "%left").replace("@main(", "@other(%unused: tensor<?xi8>, ")
    assert fingerprints(renamed) == fingerprints(PRODUCT)
    dynamic = PRODUCT.replace("<256x", "<?x")
    bound = "%c0 = arith.constant 0 : index\n%m = tensor.dim %a, %c0 : tensor<?x128xf16>\nraddle.assume %m {max = 16}\n"
    others = [
        PRODUCT,
        PRODUCT.replace("128", "64"),
        PRODUCT.replace("f16", "bf16"),
        PRODUCT.replace(">, %b:", "> {raddle.strides = strided<[136, 1]>}, %b:"),
        dynamic,
        dynamic.replace("%c =", bound + "%c ="),
    ]
    assert len({fingerprint for graph in others for fingerprint in fingerprints(graph)}) == len(others)


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"tile": [24, 32, 32]}, "its tile must be a multiple of"),
        ({"tile": [128, 128, 64], "warps": [2, 2], "stages": 16}, "bytes of shared memory"),
        ({"tma": True}, "tma needs sm_90a"),
        ({"stages": -1}, "must lie between 1 and"),
        ({"warps": []}, "lacks a tile or warps"),
    ],
)
def test_an_entry_that_does_not_fit_is_a_remark(change, why):
    write(PRODUCT, SMALL_TILE | change)
    log = tuned(PRODUCT)
    assert re.search(rf"<stdin>:3:\d+: remark: the tuning entry \w+ for sm_89 is ignored: .*{why}", log)
    assert shapes(log) == shapes(check(PRODUCT).log)


def with_entry(entry):
    return '{"raddle_tuning": 1, "chips": {"sm_80": {"ab": ' + entry + "}}}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n"raddle_tuning": 1,\n"chips": {', "not a tuning file: [3:"),
        ("[]", "it has no version"),
        pytest.param("\n" + "[" * 10**6, "line 2 nests too deeply", id="deep"),
        ('{"raddle_tuning": 2}', "has version 2, but this Raddle reads only up to 1"),
        (with_entry("{}"), "missing value at chips.sm_80.ab.schedule"),
        (with_entry('{"schedule": {"tile": [1, "x"]}}'), "expected integer at chips.sm_80.ab.schedule.tile[1]"),
        (with_entry('{"schedule": {"stage": 2}}'), "unknown field at chips.sm_80.ab.schedule.stage"),
    ],
)
def test_a_bad_file_is_an_error_and_is_kept(tune, tmp_path, text, message):
    (tmp_path / "t.json").write_text(text)
    pipeline = "--raddle-lower-to-nvvm=tuning=t.json"
    for use in (tuned, tune, lambda graph: optimize(graph, pipeline)):
        with pytest.raises(ToolError, match="t.json: .*" + re.escape(message)):
            use(TWICE)
    assert [path.read_text() for path in tmp_path.iterdir()] == [text]


@pytest.mark.parametrize(
    ("driver", "flags", "message"),
    [
        ("none.so", [], "found no GPU"),
        ("libraddle_sim.so", [], "the simulator counts, and has no clock"),
        ("libraddle_timing_driver.so", ["--device=sim"], "only a GPU can"),
    ],
)
def test_only_a_gpu_gives_times(tune, monkeypatch, tmp_path, driver, flags, message):
    monkeypatch.setenv("RADDLE_CUDA_DRIVER", str(BUILD_DIR / "lib" / driver))
    with pytest.raises(ToolError, match=message):
        tune(TWICE, "", *flags)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("chip", "message"),
    [("sm_90", "its entries are for sm_90, but the target is sm_89"), ("sm_89", "none of its entries for sm_89")],
)
def test_a_file_that_matches_nothing_gets_a_warning(tmp_path, chip, message):
    entries = {"0" * 16: {"schedule": SMALL_TILE}}
    (tmp_path / "t.json").write_text(json.dumps({"raddle_tuning": 1, "chips": {chip: entries}}))
    log = tool("raddle-compile", "--emit=ptx", "--target=sm_89", "--tuning=t.json", graph=PRODUCT)
    assert f"warning: the tuning file changes nothing: {message}" in log


def test_a_tuner_waits_for_another_that_knows_the_file_by_another_name(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_DRIVER_SCRIPT", "")
    (tmp_path / "shared").mkdir()
    (tmp_path / "t.json").symlink_to("shared/all.json")
    (tmp_path / "twice.mlir").write_text(TWICE)
    with open("shared/all.json.raddle-lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        tuner = subprocess.Popen(["raddle-run", "twice.mlir", "--tune", "--tuning=t.json", "--target=sm_89"])
        while tuner.poll() is None and not re.search(rf"-> FLOCK +\w+ +WRITE {tuner.pid} ", LOCKS.read_text()):
            time.sleep(0.01)
        theirs = {"raddle_tuning": 1, "chips": {"sm_80": {"0" * 16: {"schedule": SMALL_TILE}}}}
        assert tuner.poll() is None
        (tmp_path / "shared/all.json").write_text(json.dumps(theirs))
    assert tuner.wait() == 0
    assert list(json.loads((tmp_path / "t.json").read_text())["chips"]) == ["sm_80", "sm_89"]
    assert [path.name for path in (tmp_path / "shared").iterdir()] == ["all.json"]
