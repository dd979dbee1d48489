"""Timings and accuracy studies. Run a module from the project's root: python -m benchmarks.peers"""
