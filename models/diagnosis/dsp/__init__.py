"""Signal processing: transforms, spectra, peaks, envelopes and order tracking."""
