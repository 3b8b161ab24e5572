"""From one request's rows of logits to one token."""

from tiller.sampling.guidance import SUGGESTED_SCALE, Guidance
from tiller.sampling.odds import Alternative, GuidanceSummary, Odds, Trace, odds_of
from tiller.sampling.rehearsal import REHEARSED_TOKENS, Rehearsal
from tiller.sampling.sampler import Choice, Sampler

__all__ = [
    "REHEARSED_TOKENS",
    "SUGGESTED_SCALE",
    "Alternative",
    "Choice",
    "Guidance",
    "GuidanceSummary",
    "Odds",
    "Rehearsal",
    "Sampler",
    "Trace",
    "odds_of",
]
