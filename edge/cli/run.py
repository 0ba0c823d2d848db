"""The `run` command."""

from edge.cli.options import ConfigPath, MachineName


def run_daemon(config_path: ConfigPath, machine_name: MachineName = None) -> None:
    """Run the daemon until it is stopped. A reload reads `config_path` again."""
    from edge.config import load_config
    from edge.daemon.daemon import Daemon
    from edge.system.logs import configure_logging

    configure_logging()
    daemon = Daemon(lambda: load_config(config_path), only_machine=machine_name)
    daemon.install_signal_handlers()
    daemon.run()
