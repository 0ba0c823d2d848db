"""A physical model of a two-stage gearbox, as a source."""
