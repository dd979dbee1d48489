"""What every result shares: its protocol, summary tables and plots."""
