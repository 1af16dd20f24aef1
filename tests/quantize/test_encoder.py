"""The encoder against ggml's, with both sides' blocks decoded by the gguf package."""

import subprocess

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from tests.helpers.llama_cpp import quantize_matrix

BY_RULE = ["Q8_0", "Q4_0"]
SEARCHED = ["Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS"]
WIDTH = 512


@pytest.fixture
def encode(bin_dir, tmp_path):
    def run(weights, name, inputs=None):
        command = [bin_dir / "encode_matrix", name.lower(), str(weights.shape[1])]
        if inputs is not None:
            inputs.astype(np.float32).tofile(tmp_path / "inputs")
            command.append(tmp_path / "inputs")
        process = subprocess.run(command, input=weights.tobytes(), capture_output=True, check=True)
        return np.frombuffer(process.stdout, np.uint8).reshape(len(weights), -1)

    return run


def draw_weights(kind):
    random = np.random.default_rng(0)
    shape = 64, WIDTH
    values = {
        "normal": random.normal(0, 0.02, shape),
        "heavy tails": random.standard_t(3, shape) * 0.1,
        "off centre": random.normal(1, 1, shape),
        "uneven groups": random.normal(0, 1, shape) * random.lognormal(0, 1, 16).repeat(32),
        "tiny": random.normal(0, 1e-4, shape),
    }
    return values[kind].astype(np.float32)


def error(weights, blocks, name):
    return weights.astype(np.float64) - gguf.quants.dequantize(blocks, Type[name])


@pytest.mark.parametrize("name", BY_RULE)
def test_without_calibration_the_customary_formats_have_ggmls_bytes(encode, name):
    ties = np.random.default_rng(0).integers(-254, 255, (64, WIDTH)).astype(np.float32)
    ties[:, ::32], ties[0] = 254, 0
    weights = np.concatenate([draw_weights("heavy tails"), draw_weights("tiny"), ties])
    np.testing.assert_array_equal(encode(weights, name), gguf.quants.quantize(weights, Type[name]))


@pytest.mark.parametrize("name", SEARCHED)
def test_without_calibration_the_error_is_below_ggmls(encode, name):
    for kind in "normal", "heavy tails", "off centre", "uneven groups", "tiny":
        weights = draw_weights(kind)
        ours = error(weights, encode(weights, name), name)
        theirs = error(weights, quantize_matrix(weights, Type[name]), name)
        assert np.square(ours).sum() < np.square(theirs).sum(), kind


@pytest.mark.parametrize("name", BY_RULE + SEARCHED)
def test_calibration_beats_an_importance_matrix_on_inputs_that_it_never_saw(encode, name):
    """There are only as many inputs as columns, as with a large model and a short text."""
    random = np.random.default_rng(1)
    mixing = random.normal(size=(WIDTH, WIDTH)) / np.sqrt(1 + np.arange(WIDTH))[:, None]
    inputs = random.normal(size=(3 * WIDTH, WIDTH)) @ mixing * random.lognormal(0, 0.5, WIDTH)
    seen, unseen = inputs[:WIDTH], inputs[WIDTH:]
    weights = draw_weights("normal")
    ours = error(weights, encode(weights, name, seen), name)
    theirs = error(weights, quantize_matrix(weights, Type[name], np.square(seen).mean(0)), name)
    assert np.square(ours @ unseen.T).sum() < 0.75 * np.square(theirs @ unseen.T).sum()


@pytest.mark.parametrize("count", [8, 128, WIDTH])
def test_feedback_does_little_harm_when_the_correlations_are_only_noise(encode, count):
    weights = draw_weights("normal")
    inputs = np.random.default_rng(1).normal(size=(count, WIDTH))
    calibrated = error(weights, encode(weights, "Q4_K", inputs), "Q4_K")
    plain = error(weights, encode(weights, "Q4_K"), "Q4_K")
    assert np.square(calibrated).sum() < 1.2 * np.square(plain).sum()
