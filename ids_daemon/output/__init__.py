"""Where results go: events, tables, exports and metrics."""
