// What happens to samples before framing: resampling and dither. Both leave floats, in [-1, 1] if
// their input was.
//
// The host puts the constants of distmfcc.engines.gpu.preparing in front of this file.

#include "batch.cuh"
#include "resample.cuh"
#include "dither.cuh"
