"""The web dashboard: a separate process that subscribes to daemons."""
