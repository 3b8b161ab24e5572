import asyncio

import pytest

from tiller.guards import KeyRing, KeyRingError


def test_lists_and_files_give_named_and_unnamed_keys(tmp_path):
    path = tmp_path / "keys"
    path.write_text("ann: k3\n:with:colon\n")
    ring = KeyRing.load(["k1, bob:k2"], [path])
    found = [ring.identify(key) for key in ("k1", "k2", "k3", "with:colon", "k", "", "é")]
    assert found == ["", "bob", "ann", "", None, None, None]
    assert ring.names == ["", "bob", "ann"]


def test_a_file_saved_on_windows_reads_like_a_clean_one(tmp_path):
    path = tmp_path / "keys"
    path.write_bytes("\ufeffZoë:k1 \r\n\r\n  # old\r\nk2".encode())
    ring = KeyRing.load(files=[path])
    assert (ring.identify("k1"), ring.identify("k2"), ring.names) == ("Zoë", "", ["Zoë", ""])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"# none yet\n", "holds no key"),
        (b"ok\nann secret\n", "line 2"),
        (b"ann:\n", "line 1"),
        ("secret".encode("utf-16"), "not UTF-8"),
        (b"ann:secret\nbob:secret\n", "second owner"),
        (None, "Cannot read"),
    ],
)
def test_an_unusable_file_is_refused_without_quoting_a_key(tmp_path, content, cause):
    path = tmp_path / "keys"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(KeyRingError, match=cause) as error:
        KeyRing.load(files=[path])
    assert "secret" not in str(error.value).replace(str(path), "")


def test_an_empty_flag_does_not_leave_the_server_open():
    assert not KeyRing.load()
    with pytest.raises(KeyRingError, match="empty"):
        KeyRing.load([" , "])


def test_only_a_wrong_key_waits(monkeypatch):
    waits = []

    async def record(seconds):
        waits.append(seconds)

    monkeypatch.setattr(asyncio, "sleep", record)
    ring = KeyRing.load(["ann:right"])
    assert (asyncio.run(ring.verify("right")), waits) == ("ann", [])
    assert (asyncio.run(ring.verify("wrong")), waits) == (None, [0.5])


def test_a_fingerprint_follows_one_persons_keys():
    ring = KeyRing.load(["ann:a"])
    assert ring.with_key("b", "bob").fingerprint("ann") == ring.fingerprint("ann")
    assert KeyRing.load(["ann:new"]).fingerprint("ann") != ring.fingerprint("ann")
    assert ring.identify("b") is None
