"""Statistics on arrays: arrays in, frozen records out."""
