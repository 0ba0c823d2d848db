"""The config file. docs/config.md describes every key."""

from edge.config.loader import load_config
from edge.config.machine import MachineConfig
from edge.config.site import Config

__all__ = ["Config", "MachineConfig", "load_config"]
