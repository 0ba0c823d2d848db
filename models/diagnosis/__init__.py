"""Diagnosis without labeled fault data: sensors, levels, speed, bearings, gears and baselines.

Each subpackage imports only those before it: dsp, speed, features, baseline, rules, trends.
"""
