"""Skew, bounds, heavy tails and a changing spread, learned around any normal regression."""
