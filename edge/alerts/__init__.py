"""Conversion of analysis results into alerts: when an alert is raised and when it clears."""
