"""Operating system services, errors and file access that every other package may use."""
