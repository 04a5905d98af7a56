"""The Python examples in the docs."""

import re

import pytest

from tests.support.paths import ROOT


@pytest.mark.parametrize("page", ["api.md", "graphs.md"])
def test_the_examples_in_the_docs_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)
    scope = {}
    exec("\n".join(examples), scope)
    for test in (value for name, value in scope.items() if name.startswith("test_")):
        test()
    assert examples
