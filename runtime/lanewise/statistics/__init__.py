"""Functions of records: intervals, verdicts and ranks."""
