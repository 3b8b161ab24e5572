"""The tree, the list, search and whole chats in the database."""

import time
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.web.seeding import begin
from tiller.store.archive import load_chats
from tiller.store.chats import ChatStore, erase_deleted
from tiller.store.database import NotFound
from tiller.store.search import search
from tiller.store.titles import title_from
from tiller.store.tree import new_message


def test_any_additions_and_selections_leave_every_message_as_it_was(database):
    @given(st.lists(st.tuples(st.booleans(), st.integers(0, 20)), max_size=12))
    def check(steps):
        tree, first = begin(database, "root")
        nodes = [first]
        for adding, index in steps:
            node = nodes[index % len(nodes)]
            if adding:
                [node] = tree.add(node.id, [new_message("user", str(len(nodes)))])
                nodes.append(node)
            else:
                tree.select(node.id)
            shown = [turn.message for turn in tree.turns(100)]
            assert shown[node.depth] == node
            assert [each.parent_id for each in shown] == [None] + [each.id for each in shown[:-1]]
        assert [tree.get(node.id) for node in nodes] == nodes

    check()


def test_a_chosen_version_is_still_chosen_after_a_look_at_another_branch(database):
    tree, first = begin(database, "Question")
    [chosen] = tree.add(first.id, [new_message("assistant", "Chosen")])
    tree.add(first.id, [new_message("assistant", "Newer")])
    tree.select(chosen.id)
    tree.add(None, [new_message("user", "Another question")])
    tree.select(first.id)
    assert tree.current() == chosen


@pytest.mark.parametrize(
    ("text", "title"),
    [
        ("## A  heading\nand more", "A heading"),
        ("```python\nprint(1)\n```", "print(1)"),
        ("word " * 30, "word " * 7 + "word…"),
        ("語" * 100, "語" * 42 + "…"),
        ("Hi! Could you please explain **tides** to me?", "Explain tides to me?"),
        ("I burnt the rice again. What do you think I am doing wrong?", "I burnt the rice again"),
        (
            "Write a letter to Dr. Lund about the state of the pier",
            "Write a letter to Dr. Lund about the state…",
        ),
        ("Write a long and gloomy poem about the unreachable sea", "Write a long and gloomy poem…"),
        ("Please", "Please"),
        ("***", "Untitled"),
    ],
)
def test_titles(text, title):
    assert title_from(text) == title


def test_a_reply_is_found_once_it_ends_also_after_being_continued(database):
    tree, reply = begin(database, "Title", status="running")
    for text, status in [("ketch", "limit"), ("ketch and", "running"), ("ketch and yawl", "done")]:
        tree.save_reply(replace(reply, content=text, status=status))
        assert bool(search(database, "", text)) == (status != "running")
    with database.writing() as db:
        db.execute("INSERT INTO search (search, rank) VALUES ('integrity-check', 1)")


def test_a_deleted_chat_is_hidden_and_later_erased(database, monkeypatch):
    tree, _ = begin(database, "Secret", trace=[{"content": "Secret"}])
    chats = ChatStore(database, "")
    chats.delete(tree.chat_id)
    erase_deleted(database)
    assert not search(database, "", "secret") and not list(load_chats(database, ""))
    chats.restore(tree.chat_id)
    assert search(database, "", "secret")

    chats.delete(tree.chat_id)
    monkeypatch.setattr("tiller.store.trash.UNDO_SECONDS", -1)
    erase_deleted(database)
    with pytest.raises(NotFound, match="erased"):
        chats.restore(tree.chat_id)
    with database.reading() as db:
        for table in ("messages", "traces", "search('secret')"):
            assert not db.execute(f"SELECT * FROM {table}").fetchall()


@pytest.mark.parametrize(("days", "left"), [(0, [30]), (29.5, [1]), (30.1, [])])
def test_a_deleted_chat_is_listed_for_thirty_days(database, monkeypatch, days, left):
    tree, _ = begin(database, "Gone")
    begin(database, "Kept")
    chats = ChatStore(database, "")
    chats.delete(tree.chat_id)
    later = time.time() + days * 24 * 3600
    monkeypatch.setattr(time, "time", lambda: later)
    chats.delete(tree.chat_id)
    assert [each.days_left for each in chats.deleted(10)] == left
    erase_deleted(database)
    with database.reading() as db:
        assert db.execute("SELECT count(*) FROM chats").fetchone()[0] == 1 + len(left)


def test_only_its_owner_sees_restores_or_erases_a_chat_and_only_once_it_is_deleted(database):
    tree, _ = begin(database, "Private", "ada")
    ada, bo = ChatStore(database, "ada"), ChatStore(database, "bo")
    for refused in (ada.erase, bo.delete):
        with pytest.raises(NotFound):
            refused(tree.chat_id)
    ada.delete(tree.chat_id)
    for refused in (bo.restore, bo.erase):
        with pytest.raises(NotFound):
            refused(tree.chat_id)
    assert ([each.title for each in ada.deleted(10)], bo.deleted(10)) == (["Private"], [])
    ada.erase(tree.chat_id)
    assert ada.deleted(10) == []
