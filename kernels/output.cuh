// From log-mel bands in shared memory to rows in global memory, with or without the DCT.
//
// With HAS_ENERGY, column 0 of a row is the energy's, and is left alone here.

constexpr int CEPSTRA = STATIC_DIMS - HAS_ENERGY;
constexpr float LOWEST = -3e38f;

// Rows an odd number of 16-byte words long put the same bands of all frames in different banks.
struct alignas(16) LogMelRow {
  float bands[((BANDS + 3) / 4 | 1) * 4];
};

// Coefficients FIRST to FIRST + 3 of one frame.
//
// The host puts DCT[CEPSTRA][BANDS] in the source. Unrolled, its weights become part of the
// instructions and cost no loads; a very large table stays a loop.
template <int FIRST>
__device__ __forceinline__ void store_four_cepstra(float* __restrict__ row, const LogMelRow& in) {
  constexpr int COUNT = CEPSTRA - FIRST < 4 ? CEPSTRA - FIRST : 4;
  float sums[4] = {};
#pragma unroll(CEPSTRA * BANDS <= 8192 ? BANDS : 4)
  for (int band = 0; band < BANDS; ++band) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      sums[i] = fmaf(DCT[(FIRST + i) * BANDS + band], in.bands[band], sums[i]);
    }
  }
  if constexpr (CEPSTRA % 4 == 0 && !HAS_ENERGY) {
    *reinterpret_cast<float4*>(row + FIRST) = {sums[0], sums[1], sums[2], sums[3]};
  } else {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) row[HAS_ENERGY + FIRST + i] = sums[i];
  }
}

// The warps take groups of four coefficients in turn, with one lane for each of up to 32 frames.
template <int FIRST = 0>
__device__ __forceinline__ void store_cepstra(float* __restrict__ out, const LogMelRow* log_mel,
                                              int frames) {
  constexpr int WARPS = THREADS < 32 ? 1 : THREADS / 32;
  const int warp = threadIdx.x / 32, frame = threadIdx.x % 32;
  if (frame >= frames) return;
  if constexpr (HAS_DCT && FIRST < CEPSTRA) {
    if (warp == FIRST / 4 % WARPS) {
      store_four_cepstra<FIRST>(out + frame * STATIC_DIMS, log_mel[frame]);
    }
    store_cepstra<FIRST + 4>(out, log_mel, frames);
  }
}

__device__ __forceinline__ void store_bands(float* __restrict__ out, const LogMelRow* log_mel,
                                            int frames) {
  if constexpr (BANDS % 4 == 0 && !HAS_ENERGY) {
    for (unsigned i = threadIdx.x; i < frames * (BANDS / 4); i += THREADS) {
      const float4* row = reinterpret_cast<const float4*>(log_mel[i / (BANDS / 4)].bands);
      reinterpret_cast<float4*>(out)[i] = row[i % (BANDS / 4)];
    }
  } else {
    for (unsigned i = threadIdx.x; i < frames * BANDS; i += THREADS) {
      out[i + HAS_ENERGY * (i / BANDS + 1)] = log_mel[i / BANDS].bands[i % BANDS];
    }
  }
}
