"""Where alerts go: the EVE file, syslog, a webhook and the log."""
