"""The store of bytes, and each fault that must be a miss."""

import errno
import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.runtime.programs import run_python
from tracejit import settings
from tracejit.runtime import disk_cache

KEY, OTHER = disk_cache.key("one"), disk_cache.key("another")
DATA = bytes(range(100))


@pytest.fixture(autouse=True)
def folder(cache_folder, monkeypatch):
    monkeypatch.setenv("TRACEJIT_CACHE_MB", "1")
    return cache_folder


@pytest.fixture
def entry(folder):
    disk_cache.write(KEY, DATA)
    assert disk_cache.read(KEY) == DATA
    (path,) = folder.iterdir()
    return path


def failing(code):
    def fail(*args, **kwargs):
        raise OSError(code, os.strerror(code))

    return fail


def test_bytes_are_made_once():
    assert disk_cache.fetch(KEY, lambda: DATA) == DATA
    assert disk_cache.fetch(KEY, pytest.fail) == DATA
    assert disk_cache.read(OTHER) is None


def test_it_is_on_by_default_and_private(tmp_path, monkeypatch):
    for name in ("TRACEJIT_CACHE_DIR", "TRACEJIT_CACHE_MB", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    mask = os.umask(0)
    try:
        disk_cache.write(KEY, DATA)
    finally:
        os.umask(mask)
    (path,) = (tmp_path / ".cache/tracejit").iterdir()
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path.parent, path)] == [0o700, 0o600]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert settings.cache_directory() == str(tmp_path / "tracejit")


def test_a_size_of_zero_turns_it_off(entry, folder, monkeypatch):
    monkeypatch.setenv("TRACEJIT_CACHE_MB", "0")
    disk_cache.write(OTHER, DATA)
    assert disk_cache.read(KEY) is None
    assert list(folder.iterdir()) == [entry]


@pytest.mark.parametrize("text", ["-1", "1.5", "1G"])
def test_a_bad_size_is_named(text, monkeypatch):
    monkeypatch.setenv("TRACEJIT_CACHE_MB", text)
    with pytest.raises(ValueError, match="TRACEJIT_CACHE_MB must be a whole number"):
        disk_cache.read(KEY)


def test_keys_tell_parts_apart():
    parts = [(1,), (1.0,), (True,), ("1",), (b"1",), (0.0,), (-0.0,), ("a", "b"), ("ab",), (("a", "b"),)]
    assert len({disk_cache.key(*each) for each in parts}) == len(parts)
    assert disk_cache.key("same", "same") == disk_cache.key("same", "".join(["sa", "me"]))


def test_keys_change_with_the_source(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_cache, "_PACKAGE", str(tmp_path))
    assert disk_cache._source_digest() is None
    (tmp_path / "passes").mkdir()
    keys = set()
    for text in ("LIMIT = 1", "LIMIT = 2", "LIMIT = 1"):
        (tmp_path / "passes/fusion.py").write_text(text)
        monkeypatch.setattr(disk_cache, "_SOURCE", disk_cache._source_digest())
        keys.add(disk_cache.key())
    assert len(keys) == 2


def test_nothing_is_kept_once_the_source_has_changed(folder):
    run_python("""
        from tracejit.runtime import disk_cache
        disk_cache._source_digest = lambda: b"upgraded"
        disk_cache.write(disk_cache.key(), b"compiled by two versions")
    """)
    assert not folder.exists()


def test_each_changed_byte_and_each_truncation_is_a_miss(entry):
    whole = entry.read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :], whole + b"\0"):
            entry.write_bytes(damaged)
            assert disk_cache.read(KEY) is None
    disk_cache.fetch(KEY, lambda: DATA)
    assert entry.read_bytes() == whole


def test_an_entry_under_another_name_is_a_miss(entry):
    entry.rename(entry.with_name(entry.name.replace(KEY, OTHER)))
    assert disk_cache.read(OTHER) is None


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo, lambda path: path.symlink_to("moved")])
def test_what_is_not_a_plain_file_is_a_miss(entry, make):
    entry.rename(entry.with_name("moved"))
    make(entry)
    assert disk_cache.fetch(KEY, lambda: b"new") == b"new"


@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777])
def test_a_directory_that_others_can_write_is_not_used(entry, folder, mode):
    folder.chmod(mode)
    disk_cache.write(OTHER, DATA)
    assert disk_cache.read(KEY) is None
    assert list(folder.iterdir()) == [entry]


def test_a_file_that_others_can_write_is_not_used(entry):
    entry.chmod(0o666)
    assert disk_cache.read(KEY) is None


def test_another_users_directory_is_not_used(entry, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    assert disk_cache.read(KEY) is None


def test_a_file_in_place_of_the_directory_is_left_alone(folder):
    folder.write_text("mine")
    assert disk_cache.fetch(KEY, lambda: DATA) == DATA
    assert folder.read_text() == "mine"


def test_a_read_only_directory_still_serves(entry, folder, monkeypatch):
    """Permissions do not bind the superuser, so the file system's answers are injected."""
    real_open, refuse = os.open, failing(errno.EROFS)
    monkeypatch.setattr(
        os,
        "open",
        lambda path, flags, *a, **k: refuse() if flags & os.O_CREAT else real_open(path, flags, *a, **k),
    )
    monkeypatch.setattr(os, "utime", refuse)
    assert disk_cache.fetch(OTHER, lambda: b"new") == b"new"
    assert disk_cache.read(KEY) == DATA
    assert list(folder.iterdir()) == [entry]


def write_past_a_file_size_limit(on_signal):
    """The kernel takes the first 1000 bytes. Then it fails the write, or by default kills the writer."""
    source = f"""if True:
        import resource, signal
        from tracejit.runtime import disk_cache
        disk_cache._source_is_unchanged = lambda _: True
        signal.signal(signal.SIGXFSZ, signal.{on_signal})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        disk_cache.write({KEY!r}, bytes(50_000))
    """
    return subprocess.run([sys.executable, "-B", "-c", source], capture_output=True, timeout=60).returncode


def test_a_full_disk_leaves_the_old_entry_and_no_draft(entry, folder):
    assert write_past_a_file_size_limit("SIG_IGN") == 0
    assert list(folder.iterdir()) == [entry]
    assert disk_cache.read(KEY) == DATA


def test_a_writer_killed_midway_leaves_the_old_entry_and_a_draft_that_is_swept(entry, folder):
    assert write_past_a_file_size_limit("SIG_DFL") == -signal.SIGXFSZ
    (draft,) = set(folder.iterdir()) - {entry}
    assert draft.stat().st_size == 1000
    assert disk_cache.read(KEY) == DATA
    os.utime(draft, (0, 0))
    for number in range(12):
        disk_cache.write(disk_cache.key(number), bytes(100_000))
    assert not draft.exists()


def test_readers_see_whole_entries_while_writers_race(folder):
    versions = [bytes([number]) * 20_000 * (number + 1) for number in range(4)]

    def race(data):
        return {disk_cache.write(KEY, data) or disk_cache.read(KEY) for _ in range(30)}

    with ThreadPoolExecutor(4) as threads:
        assert set().union(*threads.map(race, versions)) <= set(versions)
    assert len(list(folder.iterdir())) == 1


def test_the_size_is_bounded_and_what_is_in_use_stays(entry, folder):
    (folder / "notes.txt").write_text("not the cache's")
    for number in range(60):
        for path in folder.iterdir():  # the clock may be too coarse to order them
            os.utime(path, (0, path.stat().st_mtime - 1))
        assert disk_cache.read(KEY) == DATA
        disk_cache.write(disk_cache.key(number), bytes(50_000))
        assert sum(path.stat().st_size for path in folder.iterdir()) <= 1 << 20
    assert [disk_cache.read(disk_cache.key(number)) is None for number in (0, 50, 59)] == [True, False, False]
    assert (folder / "notes.txt").exists()


def test_a_huge_entry_does_not_crowd_out_the_others(entry, folder):
    disk_cache.write(OTHER, bytes(1 << 19))
    assert list(folder.iterdir()) == [entry]
