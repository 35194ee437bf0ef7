"""What the reports of all four models share."""
