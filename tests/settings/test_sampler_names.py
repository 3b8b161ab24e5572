import pytest

from tiller.settings import SettingError, parse_settings


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ("kit", ["top_k", "infill", "temperature"]),
        ("top-k; infill;Temp;", ["top_k", "infill", "temperature"]),
        ("Temperature", ["temperature"]),
        ("", []),
        # SillyTavern adds today's names to a list that an older version saved.
        (["tfs_z", "typical_p", "dry", "typ_p"], ["tfs_z", "typ_p", "dry", "typ_p"]),
    ],
)
def test_what_clients_send_is_understood(order, expected):
    assert parse_settings({"samplers": order}).samplers == expected


@pytest.mark.parametrize(
    ("order", "cause"),
    [
        (["top_k", "tpo_p"], "'tpo_p' is not one of the samplers"),
        ("temprature", "'temprature' is not one"),
        ("top_k,top_p", "'top_k,top_p' is not one"),
        ("kzt", "'kzt' is not one"),
        ("dkdd", "has dry more than 2 times"),
        ("typ;typical;typ_p", "has typ_p more than 2 times"),
        ("t;" * 1000, "at most 32"),
    ],
)
def test_a_misspelt_or_much_repeated_name_is_refused(order, cause):
    with pytest.raises(SettingError, match=f"Field 'samplers': .*{cause}"):
        parse_settings({"samplers": order})
