"""A long table as people by wave, with their events, deaths and censoring."""
