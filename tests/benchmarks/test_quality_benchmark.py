"""The quality benchmark's script works. Nothing here judges a quality."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import tokenizers

from tests.helpers import llama_cpp
from tests.helpers.checkpoints import tiny_checkpoint
from tools.benchmarks import corpus, quality_report
from tools.benchmarks.engines import Failure
from tools.benchmarks.quality_report import Result, Row
from tools.benchmarks.targets import LATHE, LLAMA


def test_the_texts_are_long_enough_and_apart(smollm2):
    tokenizer = tokenizers.Tokenizer.from_file(str(smollm2 / "tokenizer.json"))
    calibration = corpus.mix(tokenizer, corpus.CALIBRATION, 16384)
    assert 16384 <= len(tokenizer.encode(calibration)) < 16384 + corpus.WINDOW
    for sources in corpus.EVALUATION.values():
        text = corpus.mix(tokenizer, [sources], 2048)
        assert 2048 <= len(tokenizer.encode(text)) < 2048 + corpus.WINDOW
        assert not any(len(line) > 50 and line in calibration for line in text.splitlines())
    with pytest.raises(Failure, match="too short"):
        corpus.mix(tokenizer, [corpus.EVALUATION["unseen"]], 16384)


def test_the_table_and_the_plot():
    theirs, ours = (Result(9_000_000, dict.fromkeys(corpus.KINDS, kl)) for kl in (0.2, 0.05))
    models = {"a&b": [Row(LLAMA, "Q4_0", "text", theirs), Row(LATHE, "Q4_0", "text", ours, theirs)]}
    assert "| lathe | text | 9.0 | 0.0500 (-75%) |" in quality_report.table(models)
    *_, above, below = ElementTree.fromstring(quality_report.plot(models)).findall("{*}circle")
    assert above.get("cx") == below.get("cx") and float(above.get("cy")) < float(below.get("cy"))


@pytest.mark.slow
def test_a_whole_run_and_its_resumption(lathe, tmp_path):
    sizes = {"hidden_size": 256, "intermediate_size": 256}
    model = tiny_checkpoint(tmp_path / "tiny", tokenizer=True, **sizes)
    command = [
        *(sys.executable, "-m", "tools.benchmarks.quality", f"{model}:Q4_K_M", "--types=q4_0"),
        *(f"--llama-cpp={llama_cpp.PREFIX}/bin", f"--lathe={lathe.program}", "--tokens=1024"),
        *(f"--work={tmp_path}/work", "--calibration-tokens=2048", f"--chart={tmp_path}/plot.svg"),
    ]
    root = Path(__file__).parents[2]
    first, second = (
        subprocess.run(command, cwd=root, capture_output=True, text=True) for _ in "12"
    )
    assert first.returncode == 0, first.stderr
    rows = [line.split("|") for line in first.stdout.splitlines() if line.startswith("|")][2:]
    assert len(rows) == 9 and all(float(cell.split()[0]) > 0 for r in rows for cell in r[5:-1])
    assert (second.stdout, second.stderr) == (first.stdout, "")
    ElementTree.parse(tmp_path / "plot.svg")
