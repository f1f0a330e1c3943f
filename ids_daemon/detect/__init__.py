"""From verdicts on flows to explained incidents."""
