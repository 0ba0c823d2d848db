"""The main process. It owns the persistent state: alerts, the state directory and the outputs."""
