"""One file per method: its formula function, its selector and its result."""
