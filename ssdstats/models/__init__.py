"""Fitted models: made from a frame, and then free of its rows."""
