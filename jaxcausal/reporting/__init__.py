"""From a fit to a paper: its tables, figures, methods and diagnostics in one file."""

from jaxcausal.reporting.document import Report
from jaxcausal.reporting.request import report

__all__ = ["Report", "report"]
