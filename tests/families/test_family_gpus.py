"""Every family on every GPU back end, against transformers."""


from tests.families.subjects import assert_within_1e4, each
from tests.families.table import FAMILIES, QUANTIZED
from tests.gpu.gpus import Rounding
from tests.gpu.test_gpu_accuracy import on
from tests.models.oracle import assert_same_bits


def check(gpu, case, *options):
    actual = case.run(gpu, *gpu.options, *options)
    case.assert_rounded(actual, Rounding(gpu.matrix, gpu.matrix))
    return actual


@each(FAMILIES, QUANTIZED, ["glm5_long_selection"])
def test_tuned(gpu, case):
    check(gpu, case)


@each(FAMILIES)
def test_plain(gpu, case):
    assert_within_1e4(case.run(gpu, *gpu.options, "-O0"), case.exact)


@on("cuda")
@each(QUANTIZED)
def test_chunks_and_artifacts_change_no_bit(gpu, case, tmp_path):
    expected = case.run(gpu, *gpu.options)
    gpu("compile", case.path, "-o", artifact := tmp_path / "model.lathe", *gpu.options)
    assert_same_bits(case.run(gpu, *gpu.options, "--chunk", 19, path=artifact), expected)
