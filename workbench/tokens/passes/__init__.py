"""The threading pass, which reasons about addresses and never unrolls a loop."""
