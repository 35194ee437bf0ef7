"""A fit, its effects, its checks and its plots."""
