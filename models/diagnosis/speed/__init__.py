"""Shaft speed and angle, from a tachometer or from the vibration itself."""
