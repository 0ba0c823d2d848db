"""Manifests, training sets, evaluation and baseline fitting, all through the analysis pipeline."""
