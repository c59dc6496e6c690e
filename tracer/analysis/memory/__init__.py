"""What holds memory, what made its peak, and whether it grows."""
