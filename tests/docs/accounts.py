"""How each example is checked if it is not simply run, and why any is not checked at all.

Shell, Python, C++, JSON and MLIR blocks are run or parsed as they stand, unless they are listed
here. A block in any other language must be listed.
"""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Quoted:
    """An excerpt of this file."""

    path: str


@dataclass(frozen=True)
class Printed:
    """An excerpt of what this script's last command prints, but for the numbers."""

    script: str


@dataclass(frozen=True)
class TestedBy:
    """This test runs the example, or the same commands in a setting of its own."""

    test: str
    __test__ = False  # Not for pytest to collect.


@dataclass(frozen=True)
class NotRun:
    reason: str


BUILDS = NotRun("it builds the project, and may install packages")
RUNS_TESTS = NotRun("it runs tests")
NEEDS_PEER = NotRun("it needs another engine, large models and minutes")

# By the page, and a pattern that is searched for in the block, its opening fence included.
FOR_BLOCKS = {
    ("c-api.md", "```c\n"): TestedBy("tests/python/test_python_docs.py::test_the_c_example_runs"),
    ("checkpoints.md", "model_type"): Quoted("frontends/architectures.cc"),
    ("debugging.md", "first fault"): Printed("""
        lathe inspect MODEL --stage import > model.mlir
        sed -i '/blk.1.attention/s/by 2.500000e-01/by 2.525000e-01/' model.mlir
        ! lathe inspect MODEL --verify --ir model.mlir"""),
    ("devices.md", "falling back"): Printed(
        "STAND_IN_CUDA_VERSION=11000 lathe run MODEL Hello --device auto  # On a GPU."
    ),
    ("drafters.md", "eh_proj"): NotRun("it is a formula"),
    ("editing.md", "kernel.schedule"): Printed(
        "lathe inspect MODEL --stage kernel --target x86-64-v4-vnni"
    ),
    ("editing.md", "lathe: error"): Printed(r"""
        lathe inspect MODEL --stage import > model.mlir
        sed -Ei 's/(graph.mask \S+ )%positions/\1%tokens/' model.mlir
        ! lathe run MODEL Hello --ir model.mlir"""),
    ("families.md", "Gemma3"): Quoted("frontends/models/gemma3.cc"),
    ("formats.md", "IQ4_XS"): Quoted("ir/formats/builtin.cc"),
    ("graph-api.md", "self_attn"): Quoted("examples/olmo2/olmo2.cc"),
    ("install.md", "```cmake"): Quoted("examples/olmo2/CMakeLists.txt"),
    ("ir.md", r"\n\$ lathe"): TestedBy(
        "tests/tools/test_inspect_views.py::test_the_page_is_current"
    ),
    ("precision.md", "in place of"): Printed("""
        lathe compile MODEL -o both.lathe --precision bf16,int4-sparse
        lathe-run both.lathe Hello --precision int4-sparse"""),
    ("python.md", "```python"): TestedBy(
        "tests/python/test_python_docs.py::test_the_python_examples_run_and_are_well_typed"
    ),
    ("schemas.md", "uniqueItems"): Printed(r"""
        lathe serve model.gguf
        echo '{"prompt": "Hi", "json_schema": {"type": "object", "properties":' > request.json
        echo '{"tags": {"type": "array", "uniqueItems": true}}}}' >> request.json
        ! curl http://127.0.0.1:8080/v1/completions -d @request.json -o reply.json
        python -c 'import json; print(json.load(open("reply.json"))["error"]["message"])'"""),
    ("streaming.md", "least that works"): Printed("! lathe-run model.lathe Hi --memory 1MiB"),
}

# Only commands like these are run. Any other must be listed below.
RUNNABLE = re.compile(
    r"(\w+=\S+ )*(lathe(-run|-opt)? |curl http://127\.0\.0\.1:8080/|\$EDITOR |python examples/"
    r"|build/env/bin/python -m tools\.benchmarks\.make_model )"
)

# By a pattern that is searched for in a command of any page's shell blocks.
FOR_COMMANDS = {
    r"^scripts/(run|cross)|^cmake --preset|^micromamba |^build/conda/": BUILDS,
    r"^scripts/(test|fuzz)|^(\w+=1 )?build/release/bin/\w+_test|^build/env/bin/pytest": RUNS_TESTS,
    r"tests\.random\.run": RUNS_TESTS,
    r"path/to/(its/bin|llama-bench|llama-server|libllama\.so)": NEEDS_PEER,
    r"make_model build/models": NotRun("it writes hundreds of MB"),
    r"make_model .*glm5\.2|^lathe inspect glm5\.2": TestedBy(
        "tests/tools/test_page.py::test_glm_fits_in_10_mb"
    ),
    r"^cmake --install": TestedBy(
        "tests/api/test_installation.py::test_the_runtime_is_apart_from_the_compiler"
    ),
    r"^cmake -S examples/olmo2|^olmo2/olmo2": TestedBy(
        "tests/api/test_installation.py::test_a_family_from_outside_matches_transformers"
    ),
    r"^pip ": TestedBy("tests/packages/test_wheel.py::test_it_runs_a_model"),
    r"^lathe devices --check": TestedBy(
        "tests/gpu/test_gpu_tools.py::test_devices_check_finds_a_wrong_kernel"
    ),
    r"lathe-bundle": TestedBy(
        "tests/gpu/test_gpu_tools.py::test_the_bundle_checks_and_benchmarks_a_gpu"
    ),
    r"^LATHE_METAL_LIBRARY=": TestedBy("tests/gpu/test_gpu_accuracy.py::test_quantized_formats"),
    r" qemu-aarch64 ": TestedBy(
        "tests/models/test_cpu_targets.py::test_arm_generates_the_text_of_its_emulation"
    ),
    r"^gdb ": TestedBy(
        "tests/tools/test_cli_profile.py::test_gdb_stops_in_a_kernel_where_the_perf_map_has_it"
    ),
    r" perf record ": NotRun("perf needs privileges that a container may lack"),
    r"tests\.cuda\.ptxas": TestedBy(
        "tests/cuda/test_ptx.py::test_long_heads_and_other_formats_do_not_spill"
    ),
    r"tests\.helpers\.mutations": TestedBy(
        "tests/tools/test_cli_editing.py::test_mutations_run_or_are_refused"
    ),
}


# Examples that calibrate compile a model many times over, so they are run in the slow suite.
SLOW = re.compile(r"--calibrate|bf16\W+int4-sparse")


def block_keys(block):
    fenced = f"```{block.language}\n{block.text}"
    return [key for key in FOR_BLOCKS if key[0] == block.page and re.search(key[1], fenced)]


def command_keys(command):
    return [key for key in FOR_COMMANDS if re.search(key, command)]
