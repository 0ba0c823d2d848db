"""Formatting of text, times, tables and messages for people."""
