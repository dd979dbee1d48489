"""Bundled data and the synthetic trauma generator."""
