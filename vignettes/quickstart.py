"""Which of 70 factors go with death? The trauma paper's analysis, on synthetic data."""

import ssdstats as ssd

trauma = ssd.load_trauma()
print(ssd.su_screen("death ~ .", trauma).summary(), end="\n\n\n")
print(ssd.sequential_select("death ~ .", trauma).summary())
