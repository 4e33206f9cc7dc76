"""What every loss shares: input adapters, checks, reduction, configs and the base class."""
