// From a tile's spectra to its log-mel bands, through CSR filters.

// Runs of weights are padded with zeros to a multiple of four, so they can end three bins late.
constexpr int SPARE_BINS = 3;
using Spectrum = float[BINS + SPARE_BINS][TILE_FRAMES];

// Must match `mel_tables` in distmfcc.engines.gpu.tables.
struct alignas(16) MelRun {
  int first_bin;
  int first_quad;  // its weights are quads[first_quad] up to, not including, quads[end_quad]
  int end_quad;
  int band;
};

// The padding's weights are zero, but zero times a left-over NaN is not.
__device__ __forceinline__ void clear_spare_bins(Spectrum& spectrum) {
  for (unsigned spare = threadIdx.x / TILE_FRAMES; spare < SPARE_BINS; spare += FRAME_THREADS) {
    spectrum[BINS + spare][threadIdx.x % TILE_FRAMES] = 0;
  }
}

__device__ __forceinline__ void add_up_bins(EnergyParts& energy, const Spectrum& spectrum) {
  const int frame = threadIdx.x % TILE_FRAMES, part = threadIdx.x / TILE_FRAMES;
  float sum = 0;
#pragma unroll 8
  for (int bin = part; bin < BINS; bin += FRAME_THREADS) sum += spectrum[bin][frame];
  energy.at[part][frame] = sum;
}

// A NaN stays one.
__device__ __forceinline__ float floored(float energy) {
  return (FLOOR_ZEROS_ONLY ? energy == 0 : energy < FLOOR) ? FLOOR : energy;
}

// Four threads share a filter, each with a quarter of the frames, so a weight is loaded once for
// up to four products. The runs come longest first, which keeps the threads of a warp in step,
// and the warps take turns at the longest of a round.
//
// Returns the largest value that this thread has found in the first `frames` frames.
__device__ __forceinline__ float log_mel(LogMelRow* out, const Spectrum& spectrum, int frames,
                                         const MelRun* __restrict__ runs,
                                         const float4* __restrict__ quads) {
  constexpr int WIDTH = TILE_FRAMES < 4 ? 1 : TILE_FRAMES / 4, SHARES = TILE_FRAMES / WIDTH;
  struct alignas(4 * WIDTH) Frames {
    float at[WIDTH];
  };
  constexpr int ROUNDS = (BANDS * SHARES + THREADS - 1) / THREADS;
  float peak = LOWEST;
#pragma unroll(ROUNDS <= 4 ? ROUNDS : 1)
  for (int round = 0; round < ROUNDS; ++round) {
    const unsigned item = round * THREADS + (round % 2 ? THREADS - 1 - threadIdx.x : threadIdx.x);
    if (item >= BANDS * SHARES) break;
    const MelRun run = runs[item / SHARES];
    const int first_frame = item % SHARES * WIDTH;
    float sums[WIDTH] = {};
#pragma unroll 1
    for (int quad = run.first_quad, bin = run.first_bin; quad < run.end_quad; ++quad, bin += 4) {
      const float4 four = quads[quad];
      const float weights[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Frames values = *reinterpret_cast<const Frames*>(&spectrum[bin + i][first_frame]);
#pragma unroll
        for (int f = 0; f < WIDTH; ++f) sums[f] = fmaf(weights[i], values.at[f], sums[f]);
      }
    }
#pragma unroll
    for (int f = 0; f < WIDTH; ++f) {
      const float value = fmaf(__log2f(floored(sums[f])), LOG2_GAIN, LOG_OFFSET);
      out[first_frame + f].bands[run.band] = value;
      if (first_frame + f < frames) peak = fmaxf(peak, value);
    }
  }
  return peak;
}
