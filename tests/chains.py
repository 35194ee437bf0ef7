"""The chain loop, for the tests that need only its draws."""

from jaxcausal.sampling.chains import run_stretch


def run_chains(jobs, run):
    """Each job's draws, as arrays led by (chain, draw)."""
    return run_stretch(jobs, run).draws
