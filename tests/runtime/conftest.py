import pytest

from tracejit.runtime import disk_cache


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACEJIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(disk_cache, "_source_is_unchanged", lambda _: True)  # it may be edited meanwhile
    return tmp_path / "cache"
