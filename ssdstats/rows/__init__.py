"""What is known of rows before any model: their cells, outcomes and weights."""
