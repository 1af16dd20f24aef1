"""The interpreter's mma, mma.sp and ldmatrix against the layouts in CUTLASS's headers.

If the emitter and the interpreter shared a mistake, every model would still run right on the
stand-in. So the instructions' names and layouts here are all read from CuTe.
"""

import ast
import ctypes
import re
from ctypes import byref, c_size_t, c_uint, c_uint64, c_void_p
from importlib.metadata import distribution

import numpy as np
import pycute
import pytest

CUTE = distribution("nvidia-cutlass").locate_file("cutlass_library/source/include/cute")


def headers(*names):
    return "".join((CUTE / name).read_text() for name in names)


ASSEMBLY = headers("arch/mma_sm75.hpp", "arch/mma_sm80.hpp", "arch/copy_sm75.hpp")
TRAITS = headers(
    *(f"atom/{n}.hpp" for n in ("mma_traits_sm75", "mma_traits_sm80", "copy_traits_sm75"))
)


def instruction(atom):
    name = re.search(rf'struct {atom}\b.*?asm volatile\s*\(\s*"([\w.]+)', ASSEMBLY, re.S)[1]
    return re.sub(r"(\.x.*)(\.m8n8)", r"\2\1", name)  # The order that the PTX manual gives.


def layout(atom, member):
    """For each thread and each of its values, the index of the element that it is."""
    base, body = re.search(
        rf"struct \w+<{atom}>(?:\s*: \w+<(\w+)>)?(.*?)}};", TRAITS, re.S
    ).groups()
    if f"using {member}" not in body:
        return layout(base, member)
    text = re.search(rf"using {member}\s*= (.*?);", body, re.S)[1]
    if text.isidentifier():
        text = re.search(rf"using {text}\s*= (.*?);", TRAITS, re.S)[1]
    return evaluate(text)


def evaluate(text):
    tuples = re.sub(r"[A-Za-z_\s]", "", text).replace("<", "(").replace(">", ")")
    mapping = pycute.Layout(*ast.literal_eval(tuples))
    return np.array([[mapping(t, v) for v in range(mapping.size() // 32)] for t in range(32)])


class KernelNode(ctypes.Structure):
    _fields_ = [
        ("function", c_void_p),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("arguments", c_void_p),
        ("extra", c_void_p),
    ]


@pytest.fixture
def run_warp(bin_dir):
    """Runs code on a warp whose %r0, %r1... start as the columns given, and returns them after."""
    library = ctypes.CDLL(str(bin_dir.parent / "stand-ins/libcuda.so.1"))

    def call(name, *arguments):
        assert getattr(library, name)(*arguments) == 0, name

    def create(name, *arguments):
        handle = c_void_p()
        call(name, byref(handle), *arguments)
        return handle

    def run(code, words):
        words = np.ascontiguousarray(words)
        count, size = words.shape[1], c_size_t(words.nbytes)
        loads = "".join(f"ld.global.b32 %r{i}, [%mine+{4 * i}];" for i in range(count))
        stores = "".join(f"st.global.b32 [%mine+{4 * i}], %r{i};" for i in range(count))
        text = f""".version 8.5 .target sm_80 .address_size 64
            .visible .entry k(.param .u64 data) {{
              .reg .b32 %r<{count}>, %t; .reg .b64 %mine;
              mov.u32 %t, %tid.x; ld.param.b64 %mine, [data];
              mad.wide.u32 %mine, %t, {4 * count}, %mine; {loads} {code} {stores} }}"""
        data = create("cuMemAlloc_v2", size)
        call("cuMemcpyHtoDAsync_v2", data, words.ctypes, size, None)
        module = create("cuModuleLoadDataEx", text.encode(), 0, None, None)
        arguments = ctypes.pointer(data)
        node = KernelNode(create("cuModuleGetFunction", module, b"k"), (1, 1, 1), (32, 1, 1))
        node.arguments = ctypes.addressof(arguments)
        graph = create("cuGraphCreate", 0)
        create("cuGraphAddKernelNode", graph, None, c_size_t(0), byref(node))
        call("cuGraphLaunch", create("cuGraphInstantiateWithFlags", graph, c_uint64(0)), None)
        call("cuMemcpyDtoHAsync_v2", words.ctypes, data, size, None)
        return words

    call("cuInit", 0)
    call("cuCtxPushCurrent_v2", create("cuDevicePrimaryCtxRetain", 0))
    yield run
    call("cuCtxPopCurrent_v2", None)
    call("cuDevicePrimaryCtxRelease_v2", 0)


def registers(first, count):
    return "{" + ", ".join(f"%r{first + i}" for i in range(count)) + "}"


@pytest.mark.parametrize("atom", ["SM75_16x8x8_F32F16F16F32_TN", "SM80_16x8x16_F32F16F16F32_TN"])
def test_mma(run_warp, atom):
    m, n, k = map(int, atom.split("_")[1].split("x"))
    random = np.random.default_rng(0)
    a, b, c = (random.integers(-99, 100, shape) for shape in ((m, k), (n, k), (m, n)))

    def fragments(matrix, member, dtype):
        return matrix.flatten("F").astype(dtype)[layout(atom, member)].view(np.uint32)

    c_words = fragments(c, "CLayout", np.float32)
    a_words, b_words = fragments(a, "ALayout", np.float16), fragments(b, "BLayout", np.float16)
    sums, in_a, in_b = registers(0, 4), a_words.shape[1], b_words.shape[1]
    code = f"{instruction(atom)} {sums}, {registers(4, in_a)}, {registers(4 + in_a, in_b)}, {sums};"
    result = run_warp(code, np.hstack([c_words, a_words, b_words]))[:, :4]
    np.testing.assert_array_equal(result, fragments(a @ b.T + c, "CLayout", np.float32))


@pytest.mark.parametrize("form", ["sp", "sp::ordered_metadata"])
def test_sparse_mma(run_warp, form):
    """CuTe has the layouts of this shape only for sm_120, where every 8-bit type shares them."""
    assembly = headers("../cutlass/arch/mma_sparse_sm80.h")
    name = re.search(rf"mma\.{form}\.sync[\w.]*k64[\w.]*s32\.s8\.s8\.s32", assembly)[0]
    traits = headers("atom/mma_traits_sm120_sparse.hpp")
    a_at, b_at, e_at, c_at = (
        evaluate(re.search(rf"using {member}\s*= (Layout<.*?);", traits, re.S)[1])
        for member in ("ALayout", "BLayout", "ELayout", "SM120_16x8_Row")
    )
    random = np.random.default_rng(0)
    a, b, c = (random.integers(-128, 128, shape) for shape in ((16, 64), (8, 64), (16, 8)))
    kept = (random.permuted(np.tile(np.arange(4), (16, 16, 1)), axis=-1) < 2).reshape(16, 64)

    def fragments(matrix, at):
        return matrix.flatten("F")[at]

    a_words = fragments(a, a_at)[fragments(kept, a_at)].astype(np.int8).reshape(32, -1)
    b_words = np.ascontiguousarray(fragments(b, b_at), np.int8)
    # As cutlass::uncompress reads them: two bits for each kept value, from the lowest up.
    places = np.nonzero(fragments(kept, e_at))[1].reshape(32, 16) % 4
    masks = (places << 2 * np.arange(16)).sum(axis=1, keepdims=True).astype(np.uint32)
    c_words = fragments(c, c_at).astype(np.int32)
    words = np.hstack([part.view(np.uint32) for part in (c_words, a_words, b_words, masks)])
    sums = registers(0, 4)
    code = f"{name} {sums}, {registers(4, 4)}, {registers(8, 4)}, {sums}, %r12, 0;"
    result = run_warp(code, words).view(np.int32)[:, :4]
    np.testing.assert_array_equal(result, fragments((a * kept) @ b.T + c, c_at))


@pytest.mark.parametrize(
    "atom",
    [f"SM75_U32x{n}_LDSM_N" for n in (1, 2, 4)] + [f"SM75_U16x{n}_LDSM_T" for n in (2, 4, 8)],
)
def test_ldmatrix(run_warp, atom):
    # These count bits. Each half is given its own index, and rows lie in no simple order.
    source, target = (layout(atom, side)[:, ::16] // 16 for side in ("SrcLayout", "DstLayout"))
    offsets = np.random.default_rng(0).permutation(32).astype(np.uint32)[:, None] * 16
    count = target.shape[1] // 2
    code = f""".shared .align 16 .b8 tile[512]; add.s32 %r4, %r4, tile;
        st.shared.v4.b32 [%r4], {registers(0, 4)}; bar.sync 0;
        {instruction(atom)} {registers(0, count)}, [%r4];"""
    result = run_warp(code, np.hstack([source.astype(np.uint16).view(np.uint32), offsets]))
    np.testing.assert_array_equal(result.view(np.uint16)[:, : 2 * count], target)
