"""Summaries, diagnostics, ArviZ trees and figures."""
