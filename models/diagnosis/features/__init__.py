"""Feature extraction: overall levels and bearing, gear and shaft features."""
