"""Tells you when a trained neural network can be trusted."""
