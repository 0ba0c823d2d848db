"""Preprocessors transform windows (count, channels, length) into network inputs, in NumPy.

`transform_windows` returns one input per window, computed from that window alone.
`transform_aggregate` returns the inputs whose mean output is the prediction for all the windows: a
single input if the preprocessor sets `averages_windows`. A preprocessor is serialized into the
bundle's metadata.
"""

from models.preprocessors.gadf import GadfPreprocessor
from models.preprocessors.phase_locking import PhaseLockingPreprocessor
from models.preprocessors.raw import RawPreprocessor
from models.preprocessors.spectral import SpectralPreprocessor

Preprocessor = PhaseLockingPreprocessor | RawPreprocessor | SpectralPreprocessor | GadfPreprocessor
