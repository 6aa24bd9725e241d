// What looks across the frames of a clip: the clamp, sums, CMVN and deltas.
//
// The host puts the constants of distmfcc.engines.gpu.rows in front of this file.
// All of it must match distmfcc.engines.cpu_rows.

#include "batch.cuh"
#include "chunks.cuh"
#include "output.cuh"

constexpr int BANDS_AT_ONCE = 32;

union Shared {
  // An odd number of 16-byte words in a row puts the frames of a warp in different banks.
  alignas(16) float bands[CLAMPS && HAS_DCT ? CHUNK_FRAMES : 1][BANDS_AT_ONCE + 4];
  double sums[2][THREADS];
};
__shared__ Shared shared;

#include "clamp.cuh"
#include "sums.cuh"
#include "normalise.cuh"
#include "deltas.cuh"
