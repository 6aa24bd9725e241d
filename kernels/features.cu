// From samples to raw rows in one trip through global memory.
//
// The host puts the recipe's constants in front of this file: FRAME_LENGTH, HOP, FFT_SIZE, BANDS
// and the others in distmfcc.engines.gpu.features.

#include "batch.cuh"
#include "output.cuh"
#include "tiles.cuh"
#include "cma_fft.cuh"
#include "staging.cuh"
#include "framing.cuh"
#include "mel.cuh"

// Must fit what distmfcc.engines.gpu.tiling allows for.
struct Shared {
  // Each stage's output replaces its input, so that more blocks fit a multiprocessor.
  union alignas(16) {
    Samples samples;
    Points points;
    struct {
      Spectrum spectrum;
      LogMelRow log_mel[TILE_FRAMES];
      float peaks[CLAMPS ? THREADS : 1];
    } bands;
  };
  DcParts dc;
  EnergyParts energy;
};
__shared__ Shared shared;

// The bits of floats of one sign are ordered like integers, or the other way round.
__device__ __forceinline__ void raise_to(float* peak, float value) {
  const int bits = __float_as_int(value);
  if (bits >= 0) {
    atomicMax(reinterpret_cast<int*>(peak), bits);
  } else {
    atomicMin(reinterpret_cast<unsigned*>(peak), bits);
  }
}

// Framing, window, FFT, power, mel filters and logarithm of a ragged batch. The DCT follows at
// once, unless it has to wait for the clamp.
//
// One block per tile. A frame's arithmetic does not depend on its tile or its batch.
//
//   out       [rows in the batch][RAW_DIMS]  clips back to back, every element written once
//   peaks     [clips]                        with CLAMPS, raised to each clip's largest band
//   batch     [bytes in the batch]           no byte outside a tile's own clip is read
//   prepared  [bytes from prepare.cu]        the same, for the clips that are PREPARED
//   tiles     [gridDim.x]                    from `plan_tiles`
//
// The other arguments are the recipe's tables, each described where it is used.
// Must match distmfcc.engines.cpu.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
features(float* __restrict__ out, float* peaks, const unsigned char* __restrict__ batch,
         const unsigned char* __restrict__ prepared, const Tile* __restrict__ tiles,
         const float4* __restrict__ window, const float4* __restrict__ short_window,
         const float4* __restrict__ middle_twiddles, const float4* __restrict__ last_twiddles,
         const float4* __restrict__ turns, const MelRun* __restrict__ mel_runs,
         const float4* __restrict__ mel_quads) {
  const Tile tile = tiles[blockIdx.x], later = tiles[min(blockIdx.x + TILES_AHEAD, gridDim.x - 1)];
  stage_tile(shared.samples, batch, prepared, tile);
  prefetch(batch, prepared, later);
  __syncthreads();

  auto& bands = shared.bands;
  Share<FIRST_RADIX> first;
  if (tile.encoding == INT16) window = short_window;
  cut_frames(first, shared.dc, shared.energy, shared.samples, window);
  real_spectra(bands.spectrum, shared.points, first, middle_twiddles, last_twiddles, turns);
  clear_spare_bins(bands.spectrum);
  __syncthreads();

  const float peak = log_mel(bands.log_mel, bands.spectrum, tile.frames, mel_runs, mel_quads);
  if constexpr (CLAMPS) bands.peaks[threadIdx.x] = peak;
  if constexpr (HAS_ENERGY && !RAW_ENERGY) add_up_bins(shared.energy, bands.spectrum);
  __syncthreads();

  float* rows = out + tile.first_row * RAW_DIMS;
  if constexpr (HAS_DCT && !CLAMPS) {
    store_cepstra(rows, bands.log_mel, tile.frames);
  } else {
    store_bands(rows, bands.log_mel, tile.frames);
  }
  // The last warp has the least else to do.
  const int from_end = THREADS - 1 - threadIdx.x;
  if (HAS_ENERGY && from_end < tile.frames) {
    const float unit = RAW_ENERGY && tile.encoding == INT16 ? UNIT<short> : 1;
    const float energy = shared.energy.total(from_end) * (ENERGY_GAIN * unit * unit);
    rows[from_end * RAW_DIMS] = logf(floored(energy));
  }
  if (CLAMPS && from_end == 0) {
    float largest = LOWEST;
    for (const float each : bands.peaks) largest = fmaxf(largest, each);
    raise_to(peaks + tile.clip, largest);
  }
}
