"""The few application messages that carry names, read into name events."""
