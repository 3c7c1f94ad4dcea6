"""Helpers that know nothing of inference: arrays, checks, files, memory, progress and compiling."""
