"""The sums over the data that fits need."""
