"""The state directory: incidents, verdicts, evidence and the traffic sample."""
