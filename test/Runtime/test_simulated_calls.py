import copy
import ctypes
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from c_api import Failure, invoke, tensor
from environment import BUILD_DIR
from handmade import add_program, copy_program


def test_weights_and_a_growing_workspace(load):
    loaded = load(add_program(addends=(5, 7), cubin="\x7fELF, which the simulator refuses"))
    for rows in (1, 300, 2):
        x = np.random.default_rng(rows).integers(20, 100, (rows, 2), np.int8)
        assert (loaded.run(x) == x + 12).all()


@pytest.mark.parametrize("cluster", [1, 2, 16])
def test_tensor_maps_clusters_and_dependent_launches(load, monkeypatch, cluster):
    monkeypatch.setenv("RADDLE_SIM_CHECKS", "strict")
    loaded = load(copy_program(cluster))
    # With 2 rows the argument's map has 1; 1101 are more than the resident blocks take at once.
    for rows in (7, 2, 1101, 7):
        x = np.random.default_rng(rows).integers(1, 100, (rows, 32), np.int8)
        np.testing.assert_array_equal(loaded.run(x), np.pad(np.roll(x[1:], 16, axis=1), [(0, 1), (0, 0)]))


def test_status_is_reported_once(load):
    loaded = load(add_program())
    with pytest.raises(Failure, match=r"^add\.mlir:3:4: unlucky input$"):
        loaded.run(np.array([[1, 13]], np.int8))
    assert loaded.run(np.array([[1, 2]], np.int8)).tolist() == [[4, 5]]


def enqueue(loaded, value):
    """Makes a call on a row of `value`, and gives the memory that holds the argument and the result."""
    memory = invoke("MemoryAllocate", loaded.handle, ctypes.c_size_t(4), returns=ctypes.c_void_p)
    invoke("MemoryUpload", memory, ctypes.c_size_t(0), bytes([value] * 4), ctypes.c_size_t(4))
    address = invoke("MemoryGetAddress", memory, returns=ctypes.c_uint64)
    loaded.call([tensor("i8", [1, 2], address)], [tensor("i8", [1, 2], address + 2)])
    return memory


def download(memory):
    invoke("MemoryDownload", memory, ctypes.c_size_t(0), ctypes.create_string_buffer(4), ctypes.c_size_t(4))


def test_the_next_call_fails_with_bad_data_once(load):
    loaded, good = load(add_program()), np.array([[1, 2]], np.int8)
    enqueue(loaded, 13)
    with pytest.raises(Failure, match=r"^add\.mlir:3:4: unlucky input \(in an earlier call"):
        loaded.run(good)
    assert loaded.run(good).tolist() == [[4, 5]]


def test_a_copy_takes_bad_data_neither_from_another_thread_nor_from_synchronize(load):
    loaded = load(add_program())
    memory = enqueue(loaded, 13)
    with ThreadPoolExecutor(1) as other:
        other.submit(download, memory).result()
    with pytest.raises(Failure, match="unlucky input"):
        download(memory)
    with pytest.raises(Failure, match="unlucky input"):
        loaded.synchronize()


@pytest.mark.parametrize("order", [("Program", "Context"), ("Context", "Program")])
def test_bad_data_is_printed_when_its_owner_goes(load, capfd, order):
    loaded = load(add_program())
    enqueue(loaded, 13)
    for kind, count in zip(order, (1, 0), strict=True):
        invoke(f"{kind}Destroy", loaded.handle if kind == "Program" else loaded.context, returns=None)
        assert capfd.readouterr().err.count("add.mlir:3:4: unlucky input") == count
    assert invoke("GetLastError", returns=ctypes.c_char_p) == b"add.mlir:3:4: unlucky input"


def test_unknown_status(load):
    with pytest.raises(Failure, match="unknown status 2"):
        load(add_program(bad=2)).run(np.array([[13, 13]], np.int8))


def test_threads_share_a_program(load):
    shared = load(add_program())

    def work(value):
        own = copy.copy(shared)
        own.context = invoke("ContextCreate", shared.handle, None, returns=ctypes.c_void_p)
        return [np.unique(own.run(np.full((rows, 2), value, np.int8))).tolist() for rows in range(1, 20)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [[[value + 3]] * 19 for value in range(8)]


def test_copies_stay_in_their_memory(load):
    memory = invoke("MemoryAllocate", load(add_program()).handle, ctypes.c_size_t(8), returns=ctypes.c_void_p)
    with pytest.raises(Failure, match="cannot copy 4 bytes at offset 5: the memory has 8"):
        invoke("MemoryUpload", memory, ctypes.c_size_t(5), b"data", ctypes.c_size_t(4))


def test_null_handle():
    with pytest.raises(Failure, match="'context' is null"):
        invoke("ContextSynchronize", None)


@pytest.mark.parametrize("binary", ["lib/libraddle_runtime.so", "bin/raddle-replay"])
def test_no_compiler_or_toolkit_is_linked(binary):
    libraries = [
        line.split()[0] for line in subprocess.check_output(["ldd", BUILD_DIR / binary], text=True).splitlines()
    ]
    assert "libc.so.6" in libraries
    assert not [name for name in libraries if name.startswith(("libMLIR", "libLLVM", "libcuda"))]
