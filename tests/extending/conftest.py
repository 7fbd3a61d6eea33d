import importlib
import sys

import pytest

from raytrain.models import registry
from tests.extending.example import MODELS_FILE


@pytest.fixture
def users_folder(tmp_path, monkeypatch):
    """The current folder, which holds the manual's my_models.py. Nothing of it stays imported."""
    (tmp_path / "my_models.py").write_text(MODELS_FILE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(registry, "_registered", {})
    importlib.invalidate_caches()
    modules = set(sys.modules)
    yield tmp_path
    for name in set(sys.modules) - modules:
        if name.startswith("my_"):
            del sys.modules[name]
