"""What cannot be read is not absent, and what is damaged is not used."""

import threading

import numpy as np
import pytest

from duoscope import DuoscopeError
from duoscope.storage import files
from duoscope.storage import lease as leasing
from duoscope.storage.job_storage import Folder
from duoscope.storage.vector_cache import VectorCache

VALUES = np.arange(4000, dtype=np.float32).reshape(4, 1000)
DIGESTS = ["a", "b", "c", "d"]


def make_unreadable(path):
    """A link to itself fails even for root, who ignores permissions."""
    path.unlink(missing_ok=True)
    path.symlink_to(path.name)


def test_a_file_that_cannot_be_read_is_not_taken_for_absent(tmp_path):
    folder = Folder(str(tmp_path))
    assert folder.read("key") is None
    make_unreadable(tmp_path / "key")
    (tmp_path / "unmounted").symlink_to(tmp_path / "disk/key")
    for attempt in (
        lambda: folder.read("key"),
        lambda: folder.read("unmounted"),
        lambda: folder.create("key", b"new"),
        (folder / "key").names,
        (folder / "key").remove,
    ):
        with pytest.raises(DuoscopeError, match=str(tmp_path)):
            attempt()
    with pytest.raises(files.Unreadable, match="cannot be read"):
        files.read_bytes(str(tmp_path / "key"), 100)


def test_the_first_to_create_a_private_file_wins(tmp_path):
    folder = Folder(str(tmp_path / "new"))
    assert [folder.create("key", content, private=True) for content in (b"first", b"second")] == [True, False]
    assert (folder.read("key"), list(folder.sizes())) == (b"first", ["key"])
    assert (tmp_path / "new/key").stat().st_mode & 0o777 == 0o600


@pytest.fixture
def cached(tmp_path):
    """A cache's folder, and its one file."""
    folder = Folder(str(tmp_path))
    VectorCache(folder).add(DIGESTS, VALUES)
    return folder, next(tmp_path.glob("*.arrow"))


def test_erasing_fails_where_a_cache_file_cannot_be_read(cached):
    folder, file = cached
    cache = VectorCache(folder)
    file.unlink()
    file.mkdir()
    with pytest.raises(DuoscopeError, match=file.name):
        cache.erase(lambda digest: digest == "a")
    assert file.exists()


def test_no_damage_to_a_cache_file_gives_wrong_values_or_lasts(cached):
    folder, file = cached
    whole = file.read_bytes()
    places = [*range(0, 900, 28), len(whole) // 2, *range(len(whole) - 500, len(whole), 28)]
    damaged = [b"", whole[:-9], *(whole[:at] + b"\xfe" * 4 + whole[at + 4 :] for at in places)]
    for content in damaged:
        file.write_bytes(content)
        cache = VectorCache(folder)
        held = [digest for digest in DIGESTS if digest in cache]
        if held:
            with pytest.raises(DuoscopeError, match=r"has been deleted\. Run the command again"):
                cache.get(held)
        assert not file.exists()


def test_a_lease_is_one_workspaces_until_it_is_given_up_or_lapses(tmp_path, monkeypatch):
    monkeypatch.setattr(leasing, "BEAT_SECONDS", 0.02)
    folder = Folder(str(tmp_path / "leases"))

    def is_granted_to(workspace):
        monkeypatch.setenv("DUOSCOPE_HOME", str(tmp_path / workspace))
        with leasing.lease(folder) as granted:
            return granted

    with leasing.lease(folder) as granted:
        assert granted and not is_granted_to("second")
    assert is_granted_to("second")

    folder.write("of-a-killed-machine", b"holding 7")
    monkeypatch.setattr(leasing, "LAPSE_SECONDS", 0.05)
    assert is_granted_to("third")
    assert folder.names() == []


def test_of_workspaces_that_ask_at_once_exactly_one_gets_the_lease(tmp_path, monkeypatch):
    monkeypatch.setattr(leasing, "BEAT_SECONDS", 0.02)
    monkeypatch.setattr(leasing.socket, "gethostname", lambda: threading.current_thread().name)
    together = threading.Barrier(4, timeout=60)
    outcomes = []

    def ask():
        together.wait()
        with leasing.lease(Folder(str(tmp_path))) as granted:
            outcomes.append(granted)
            if granted:
                together.wait()
        if not granted:
            together.wait()

    threads = [threading.Thread(target=ask) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(outcomes) == [False, False, False, True]
