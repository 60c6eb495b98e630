"""Gradient descent: batch, mini-batch and per-sample, at a fixed rate or a tuned one."""
