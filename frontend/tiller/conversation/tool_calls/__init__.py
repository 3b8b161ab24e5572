"""Tools in a turn: which are offered, approving and running their calls, and their results."""
