"""Procedures that repeat or combine methods."""
