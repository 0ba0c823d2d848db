"""Sources of sample blocks, behind the interface in `drivers.source`."""
