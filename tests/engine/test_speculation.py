from tiller.decoding.speculation import NgramDrafter
from tiller.engine.costs import DecodeCosts, draft_lengths


def costs(seconds):
    measured = DecodeCosts()
    for rows in [*range(1, 40)] * 3:
        measured.record(rows, seconds(rows))
    return measured


def test_a_quotation_is_continued():
    guesser = NgramDrafter(list(range(30)))
    for token in range(5, 15):
        guesser.accept(token)
    assert [token for token, _ in guesser.draft_tokens(4)] == [15, 16, 17, 18]


def test_guesses_that_keep_failing_are_no_longer_read():
    guesser = NgramDrafter([])
    for other in range(100, 130):
        for token in (1, 2, other):
            guesser.accept(token)
    guesser.accept(1)
    guesser.accept(2)
    chances = [chance for _, chance in guesser.draft_tokens(4)]
    assert chances
    assert draft_lengths([(1, chances)], costs(lambda rows: 1 + rows / 10), 30) == [0]


def test_the_length_follows_what_rows_cost():
    offer = [(2, [0.9**ahead for ahead in range(1, 9)])]
    assert draft_lengths(offer, costs(lambda rows: 1), 30) == [8]
    assert draft_lengths(offer, costs(lambda rows: 1), 7) == [3]
    assert draft_lengths(offer, costs(lambda rows: rows), 30) == [0]
