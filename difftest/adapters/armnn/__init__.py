"""Arm NN."""
