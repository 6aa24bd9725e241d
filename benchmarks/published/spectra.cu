// The package's FFT alone: the power spectra of real frames, with a block per TILE_FRAMES of them.
//
//   out  [gridDim.x TILE_FRAMES][BINS]
//   in   [gridDim.x TILE_FRAMES][FFT_SIZE]

#include "cma_fft.cuh"

// Rows of odd length let both a row and a column be read without bank conflicts.
union Shared {
  float2 pairs[TILE_FRAMES][POINTS + 1];
  Points points;
  float spectrum[BINS][TILE_FRAMES + 1];
};
__shared__ Shared shared;

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
spectra(float* __restrict__ out, const float2* __restrict__ in, const float4* __restrict__ middle,
        const float4* __restrict__ last, const float4* __restrict__ turns) {
  in += (long long)blockIdx.x * TILE_FRAMES * POINTS;
  out += (long long)blockIdx.x * TILE_FRAMES * BINS;
  static_assert(TILE_FRAMES * POINTS % THREADS == 0);
#pragma unroll
  for (int round = 0; round < TILE_FRAMES * POINTS / THREADS; ++round) {
    const unsigned i = round * THREADS + threadIdx.x;
    shared.pairs[i / POINTS][i % POINTS] = in[i];
  }
  __syncthreads();

  Share<FIRST_RADIX> first;
  first.for_each([](float2* z, int frame, unsigned b) {
#pragma unroll
    for (int j = 0; j < FIRST_RADIX; ++j) {
      const float2 pair = shared.pairs[frame][b + j * FIRST_BUTTERFLIES];
      z[j] = {0.5f * pair.x, 0.5f * pair.y};
    }
  });
  real_spectra(shared.spectrum, shared.points, first, middle, last, turns);
  __syncthreads();

#pragma unroll 8
  for (unsigned i = threadIdx.x; i < TILE_FRAMES * BINS; i += THREADS) {
    out[i] = shared.spectrum[i % BINS][i / BINS];
  }
}
