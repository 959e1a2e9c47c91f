"""CRC, AbsCRC and DSL."""
