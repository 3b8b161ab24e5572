"""Say it once in the chat: when a message is read, and which replies share what was read."""

import pytest

SHORT = {"label": "under 9 words", "quote": "under 9 words", "settings": {"max_words": 8}}
FERRY = {"label": "include: ferry", "quote": "ferry", "settings": {"required_strings": ["ferry"]}}


@pytest.fixture
def address(backend, client):
    backend.wishes = [SHORT, FERRY]
    address = client.begin("The ferry, under 9 words", read_wishes="true")
    client.settled(address)
    return address


def act_on_last(client, address, action, **fields):
    reply = client.chat(address)["current_id"]
    response = client.act(f"{address}/messages/{reply}/{action}", **fields)
    client.settled(address)
    return response


def sent(backend):
    return backend.completions[-1].request["wishes"]


def test_a_removed_wish_stays_away_from_later_versions_but_a_new_message_is_read(
    backend, client, address
):
    assert sent(backend) == [SHORT, FERRY]
    for action in ("wishes/0/remove", "regenerate", "continue"):
        act_on_last(client, address, action)
        assert sent(backend) == [FERRY]
    assert backend.readings == ["The ferry, under 9 words"]
    assert act_on_last(client, address, "wishes/1/remove").status_code == 404

    backend.wishes = []
    client.act(f"{address}/messages", message="Thanks")
    client.settled(address)
    assert (backend.readings[1:], sent(backend)) == (["Thanks"], [])


def test_a_comparison_keeps_the_wishes(backend, client, address):
    act_on_last(client, address, "wishes/1/remove")
    act_on_last(client, address, "compare", system_prompt="Be a pirate.")
    assert [each.request["wishes"] for each in backend.completions[-2:]] == [[SHORT], [SHORT]]
    assert len(backend.readings) == 1


def test_with_the_switch_off_nothing_is_read_or_kept(backend, client, address):
    act_on_last(client, address, "regenerate", read_wishes="false")
    assert (len(backend.readings), sent(backend)) == (1, None)


def test_typing_reads_nothing(backend, client):
    backend.can_warm = True
    client.get("/ui/")
    client.act("/ui/warm", message="Under 9 wo", read_wishes="true")
    assert not backend.readings
    assert backend.completions[-1].request["read_wishes"] is False


def test_a_wish_against_the_chats_own_rule_is_shown_as_left_out(backend, client):
    backend.wishes = [{"label": "<b>caps</b>", "settings": {"letter_case": "upper"}}]
    address = client.begin("In caps", read_wishes="true", letter_case="lower")
    client.settled(address)
    assert "“&lt;b&gt;caps&lt;/b&gt;” was left out: Letter case" in client.get(address).text


def test_what_the_model_sees_follows_the_wishes(backend, client):
    long = {"label": "long", "quote": "Long", "settings": {"min_words": 400}}
    backend.wishes = [long]
    address = client.begin("Long", read_wishes="true")
    client.settled(address)

    def is_told(**fields):
        fields = {"current": address.rpartition("/")[2], "read_wishes": "true"} | fields
        return "at least 400 words" in client.act("/ui/prompts", **fields).text

    assert is_told() and not is_told(read_wishes="false")
    act_on_last(client, address, "wishes/0/remove")
    assert not is_told() and backend.readings == ["Long"]
    assert is_told(message="Long again")
