// From samples to features in one trip through global memory.
//
// The host puts the recipe's constants in front of this file: FRAME_LENGTH, HOP, FFT_SIZE, BANDS,
// DIMS and the others in distmfcc.engines.gpu.features.

#include "batch.cuh"
#include "tiles.cuh"
#include "cma_fft.cuh"
#include "framing.cuh"
#include "mel.cuh"
#include "output.cuh"

// Each stage's output replaces its input, so that more blocks fit a multiprocessor.
union alignas(16) Shared {
  Samples samples;
  Points points;
  struct {
    Spectrum spectrum;
    LogMel log_mel;
  } bands;
};
__shared__ Shared shared;

// Pre-emphasis, framing, window, FFT, power, mel filters, logarithm and DCT of a ragged batch.
//
// One block per tile. A frame's arithmetic does not depend on its tile or its batch.
//
//   out    [rows in the batch][DIMS]  clips back to back, every element written once
//   batch  [bytes in the batch]       no byte outside a tile's own clip is read
//   tiles  [gridDim.x]                from `plan_tiles`
//
// The other arguments are the recipe's tables, each described where it is used.
// Must match distmfcc.engines.cpu.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
features(float* __restrict__ out, const unsigned char* __restrict__ batch,
         const Tile* __restrict__ tiles, const float4* __restrict__ window,
         const float4* __restrict__ middle_twiddles, const float4* __restrict__ last_twiddles,
         const float4* __restrict__ turns, const MelRun* __restrict__ mel_runs,
         const float4* __restrict__ mel_quads) {
  const Tile tile = tiles[blockIdx.x];
  stage_tile(shared.samples, batch, tile);
  __syncthreads();

  const auto load = [&](int frame, unsigned b, int j) {
    return windowed_pair(shared.samples, frame, b, j, window);
  };
  real_spectra(shared.bands.spectrum, shared.points, load, middle_twiddles, last_twiddles, turns);
  clear_spare_bins(shared.bands.spectrum);
  __syncthreads();

  log_mel(shared.bands.log_mel, shared.bands.spectrum, mel_runs, mel_quads);
  __syncthreads();

  float* rows = out + tile.first_row * DIMS;
  if constexpr (HAS_DCT) {
    store_cepstra(rows, shared.bands.log_mel, tile.frames);
  } else {
    store_bands(rows, shared.bands.log_mel, tile.frames);
  }
}
