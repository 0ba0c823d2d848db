"""Signal analysis, diagnosis and trained models on NumPy arrays, with no network or DAQ I/O."""
