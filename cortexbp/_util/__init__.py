"""Helpers that know nothing of inference: arrays, checks, files, memory, progress, Ctrl-C and compiling."""
