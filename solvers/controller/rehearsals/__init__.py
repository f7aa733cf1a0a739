"""The I/O of rehearsals. Their trials are solved by the same rounds as any challenge."""
