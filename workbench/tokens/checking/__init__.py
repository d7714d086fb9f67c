"""The checker, which unrolls a program down to elements. It shares no analysis with the pass."""
