import math

import pytest

from tiller.sampling import guard

A, B, C, D = 10, 11, 12, 13
MAIN = {A: 0.5, B: 0.3, C: 0.2}
NEGATIVE = {A: 0.6, B: 0.3, C: 0.1}
# Scale 2 is P * P / N, normalised.
GUIDED = {A: 0.3731, B: 0.2687, C: 0.3582}


def odds(choice):
    return {token: math.exp(logprob) for token, logprob in choice.odds.top if logprob > -12}


def close(probabilities):
    total = sum(probabilities.values())
    return pytest.approx({token: p / total for token, p in probabilities.items()}, abs=1e-3)


def guided_tokens(made, rows):
    """How many tokens use the other branches."""
    while made.guidance.active and made.summary.guided_n < 100:
        made.sample(rows)
    return made.summary.guided_n


def test_the_formula_ignores_each_rows_offset(sampler, row):
    made = sampler(weights=[1], n_probs=5)
    assert odds(made.sample([row(MAIN), row(NEGATIVE, offset=-3)])) == close(GUIDED)


def test_weights_add_up_and_a_negative_one_steers_toward(sampler, row):
    rows = [row(MAIN), row(NEGATIVE), row(NEGATIVE, offset=2)]
    assert odds(sampler(weights=[0.25, 0.75], n_probs=5).sample(rows)) == close(GUIDED)
    assert odds(sampler(weights=[-1], n_probs=5).sample(rows[:2])) == close(NEGATIVE)


def test_a_repetition_penalty_is_continuous_at_scale_one(sampler, row):
    settings = {"prompt": [A], "repeat_penalty": 1.1, "n_probs": 5, "post_sampling_probs": True}
    unguided = odds(sampler(**settings).sample([row(MAIN)]))
    barely = sampler(weights=[1e-4], **settings).sample([row(MAIN), row(NEGATIVE, offset=-5)])
    assert odds(barely) == close(unguided)
    assert unguided[A] < 0.4


@pytest.mark.parametrize("cure", [{"cfg_plausibility": 0.01}, {"cfg_guard": True}])
def test_the_cut_off_removes_a_token_that_is_only_less_impossible(sampler, row, cure):
    rows = [row(MAIN | {D: 1e-3}), row(MAIN | {D: 1e-6})]
    assert odds(sampler(weights=[2], n_probs=5).sample(rows))[D] > 0.99
    assert odds(sampler(weights=[2], n_probs=5, **cure).sample(rows)) == close(MAIN)


def test_the_cut_off_counts_from_the_best_token_that_is_allowed(sampler, row):
    made = sampler(weights=[2], cfg_plausibility=0.5, logit_bias=[[A, False]])
    assert made.sample([row({A: 0.999, B: 0.001})] * 2).token == B


@pytest.mark.parametrize(("offset", "guided"), [(0, 5), (3, 2), (9, 0)])
def test_only_the_first_tokens_of_the_reply_are_guided(sampler, row, offset, guided):
    made = sampler(weights=[1], cfg_max_tokens=5, cfg_offset=offset, n_probs=5)
    rows = [row(MAIN), row(NEGATIVE)]
    assert guided_tokens(made, rows) == guided
    assert odds(made.sample(rows)) == close(MAIN)


@pytest.mark.parametrize(
    ("nats_per_token", "guided"),
    [(3, guard.SHORTEST_OPENING), (0.45, 9), (0, guard.LONGEST_OPENING)],
)
def test_the_guard_lets_go_once_the_reply_has_left_the_negative(
    sampler, row, nats_per_token, guided
):
    p_negative = 0.999 * math.exp(-nats_per_token)
    rows = [row({A: 0.999, B: 0.001}), row({A: p_negative, B: 1 - p_negative}, offset=4)]
    assert guided_tokens(sampler(weights=[2], cfg_guard=True), rows) == guided


def test_the_guard_waits_for_every_prompt_in_its_own_direction(sampler, row):
    main, wanted, same = (row({A: p, B: 1 - p}) for p in (0.1, 0.999, 0.1))
    toward = sampler(weights=[-1], cfg_guard=True, temperature=0)
    assert guided_tokens(toward, [main, wanted]) == guard.SHORTEST_OPENING
    both = sampler(weights=[-1, 1], cfg_guard=True, temperature=0)
    assert guided_tokens(both, [main, wanted, same]) == guard.LONGEST_OPENING


def test_a_continued_reply_gets_no_second_opening(sampler):
    assert not sampler(weights=[2], cfg_guard=True, cfg_offset=6).guidance.active


@pytest.mark.parametrize(
    ("weights", "offset", "power"),
    [([0.5], 10, 1.5), ([2], 10, 3), ([9], 10, 3), ([2], guard.STEADY_TOKENS, 1), ([], 10, 1)],
)
def test_the_guard_sharpens_the_start_of_a_guided_reply(sampler, row, weights, offset, power):
    settings = {"weights": weights, "cfg_guard": True, "cfg_offset": offset, "n_probs": 5}
    drawn_from = odds(sampler(post_sampling_probs=True, **settings).sample([row(MAIN)]))
    assert drawn_from == close({token: p**power for token, p in MAIN.items()})
    assert odds(sampler(**settings).sample([row(MAIN)])) == close(MAIN)


@pytest.mark.parametrize("samplers", [["penalties"], ["top_k", "penalties"]])
@pytest.mark.parametrize("guarded", [False, True])
def test_the_guard_spares_the_end_of_turn_from_penalties(
    sampler, row, vocabulary, guarded, samplers
):
    penalised = {"prompt": [vocabulary.eos], "repeat_penalty": 1.5, "samplers": samplers}
    made = sampler(weights=[2], cfg_guard=guarded, top_k=5, seed=3, **penalised)
    token = made.sample([row({vocabulary.eos: 0.7, A: 0.3}, offset=30)] * 2).token
    assert (token == vocabulary.eos) == guarded


def test_the_trace_has_each_branch_and_both_rankings(sampler, row):
    negative = {A: 0.8, B: 0.15, C: 0.05}
    made = sampler(weights=[1], cfg_trace=True, temperature=0)
    choice = made.sample([row(MAIN), row(negative, offset=1)])
    trace = choice.trace
    assert (choice.token, trace.changed, made.summary.changed_n) == (C, True, 1)
    assert [trace.p_main, *trace.p_branches, trace.p_guided, trace.divergence] == pytest.approx(
        [0.2, 0.05, 0.8 / (0.3125 + 0.6 + 0.8), 0.3], abs=1e-4
    )
    assert [each.token for each in trace.before[:3]] == [A, B, C]
    assert [each.token for each in trace.after[:3]] == [C, B, A]
