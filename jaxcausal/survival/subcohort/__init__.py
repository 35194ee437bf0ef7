"""Whom to measure next."""
