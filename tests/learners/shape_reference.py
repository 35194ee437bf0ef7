"""A learned shape in plain NumPy."""

import numpy as np


def unwarp(warp, latent):
    """The response at some latent values: straight between the knots, and exponential beyond them."""
    knots, slopes, start, (below, above) = (np.asarray(part, float) for part in warp)
    heights = start + np.append(0, np.cumsum(slopes[1:-1] * np.diff(knots)))
    under, over = np.minimum(latent - heights[0], 0), np.minimum(heights[-1] - latent, 0)
    tails = below * np.expm1(under / slopes[0] / below) - above * np.expm1(
        over / slopes[-1] / above
    )
    return np.interp(latent, heights, knots) + tails
