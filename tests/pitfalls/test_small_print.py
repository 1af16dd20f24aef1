"""Single clauses that the tests of their areas leave out."""

import shutil

import pytest

from tests.compatibility.sources import product_sources
from tests.frontends.model_files import CONFIG, Driver, write_folder, write_json
from tests.frontends.test_model_config import ROPES


@pytest.mark.parametrize("rope", ROPES[1:4], ids=["theta", "parameters", "scaling"])
def test_rope_under_text_config(bin_dir, tmp_path, rope):
    driver = Driver(bin_dir / "frontends_driver")
    flat = driver.read("checkpoint", write_folder(tmp_path, **rope))["rope"]
    write_json(tmp_path / "config.json", {"text_config": CONFIG | rope, "rope_theta": 7})
    assert driver.read("checkpoint", tmp_path)["rope"] == flat


def test_no_source_uses_std_regex():
    """It recurses for each character, so a long text overflows the stack."""
    assert [path for path, text in product_sources() if "<regex>" in text] == []


def test_a_broken_template_is_never_replaced(lathe, one_layer, tmp_path):
    model = shutil.copytree(one_layer, tmp_path / "model")
    for source in "\n{{ 1 + }}", "\n{{ raise_exception('No') }}":
        (model / "chat_template.jinja").write_text(source)
        failed = lathe("run", model, "Hi", status=1)
        assert "line 2, column" in failed.stderr and failed.stdout == ""
