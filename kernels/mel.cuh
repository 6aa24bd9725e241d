// From a tile's spectra to its output rows: CSR mel filters, the logarithm and the DCT.

// Runs of weights are padded with zeros to a multiple of four, so they can end three bins late.
constexpr int SPARE_BINS = 3;
using Spectrum = float[BINS + SPARE_BINS][TILE_FRAMES];

// An odd row length puts one band of all frames in different banks.
using LogMel = float[TILE_FRAMES][BANDS | 1];

// Must match `mel_tables` in distmfcc.engines.gpu.tables.
struct alignas(16) MelRun {
  int first_bin;
  int first_quad;  // its weights are quads[first_quad] up to, not including, quads[end_quad]
  int end_quad;
  int band;
};

// The padding's weights are zero, but zero times a left-over NaN is not.
__device__ __forceinline__ void clear_spare_bins(Spectrum& spectrum) {
  static_assert(SPARE_BINS <= FRAME_THREADS);
  const unsigned spare = threadIdx.x / TILE_FRAMES;
  if (spare < SPARE_BINS) spectrum[BINS + spare][threadIdx.x % TILE_FRAMES] = 0;
}

__device__ __forceinline__ float floored_log(float energy) {
  const bool too_low = FLOOR_ZEROS_ONLY ? energy == 0 : energy < FLOOR;
  return __log2f(too_low ? FLOOR : energy) * LOG2_GAIN;
}

// Four threads share a filter, each with a quarter of the frames, so a weight is loaded once for
// up to four products. The runs come longest first, which keeps the threads of a warp in step.
__device__ __forceinline__ void log_mel(LogMel& out, const Spectrum& spectrum,
                                        const MelRun* __restrict__ runs,
                                        const float4* __restrict__ quads) {
  constexpr int WIDTH = TILE_FRAMES < 4 ? 1 : TILE_FRAMES / 4, SHARES = TILE_FRAMES / WIDTH;
  struct alignas(4 * WIDTH) Frames {
    float at[WIDTH];
  };
  for (unsigned item = threadIdx.x; item < BANDS * SHARES; item += THREADS) {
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
    for (int f = 0; f < WIDTH; ++f) out[first_frame + f][run.band] = floored_log(sums[f]);
  }
}

// One thread per frame and four coefficients.
//
//   dct  [ceil(DIMS / 4)][BANDS]  four coefficients' weights for one band, zero past DIMS
__device__ __forceinline__ void store_cepstra(float* __restrict__ out, const LogMel& log_mel,
                                              int frames, const float4* __restrict__ dct) {
  for (unsigned item = threadIdx.x; item < (DIMS + 3) / 4 * TILE_FRAMES; item += THREADS) {
    const int frame = item % TILE_FRAMES, group = item / TILE_FRAMES;
    if (frame >= frames) continue;
    float sums[4] = {};
#pragma unroll 20
    for (int band = 0; band < BANDS; ++band) {
      const float4 weights = dct[group * BANDS + band];
      const float value = log_mel[frame][band];
      sums[0] = fmaf(weights.x, value, sums[0]);
      sums[1] = fmaf(weights.y, value, sums[1]);
      sums[2] = fmaf(weights.z, value, sums[2]);
      sums[3] = fmaf(weights.w, value, sums[3]);
    }
    float* first = out + frame * DIMS + 4 * group;
    if constexpr (DIMS % 4 == 0) {
      *reinterpret_cast<float4*>(first) = {sums[0], sums[1], sums[2], sums[3]};
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (4 * group + i < DIMS) first[i] = sums[i];
      }
    }
  }
}

__device__ __forceinline__ void store_bands(float* __restrict__ out, const LogMel& log_mel,
                                            int frames) {
  for (int i = threadIdx.x; i < frames * BANDS; i += THREADS) out[i] = log_mel[i / BANDS][i % BANDS];
}
