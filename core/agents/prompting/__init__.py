"""Builds what a model is given: who spoke, the files, and no more than fits."""
