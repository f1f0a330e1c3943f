"""Where input comes from: capture files and live interfaces."""
