// From log-mel bands in shared memory to rows in global memory, with or without the DCT.
//
// With HAS_ENERGY, column 0 of a row is the energy's, and is left alone here.

[[maybe_unused]] constexpr int CEPSTRA = STATIC_DIMS - HAS_ENERGY;

// Rows an odd number of 16-byte words long put the same bands of all frames in different banks.
struct alignas(16) LogMelRow {
  float bands[((BANDS + 3) / 4 | 1) * 4];
};

// Adds BAND_COUNT bands of one frame, from FIRST_BAND on, to COUNT coefficients from FIRST on.
//
// The host puts DCT[CEPSTRA][BANDS] in the source. Unrolled, its weights become part of the
// instructions and cost no loads; a very large table stays a loop.
template <int FIRST, int COUNT, int FIRST_BAND, int BAND_COUNT>
__device__ __forceinline__ void add_cepstra(float* sums, const float* bands) {
#pragma unroll(CEPSTRA * BANDS <= 8192 ? BAND_COUNT : 2)
  for (int band = 0; band < BAND_COUNT; ++band) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      sums[i] = fmaf(DCT[(FIRST + i) * BANDS + FIRST_BAND + band], bands[band], sums[i]);
    }
  }
}

template <int FIRST, int COUNT>
__device__ __forceinline__ void store_sums(float* __restrict__ row, const float* sums) {
  if constexpr (CEPSTRA % 4 == 0 && !HAS_ENERGY) {
#pragma unroll
    for (int i = 0; i < COUNT; i += 4) {
      *reinterpret_cast<float4*>(row + FIRST + i) = {sums[i], sums[i + 1], sums[i + 2], sums[i + 3]};
    }
  } else {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) row[HAS_ENERGY + FIRST + i] = sums[i];
  }
}

// The warps take groups of four coefficients in turn, with one lane for each frame.
template <int FIRST = 0>
__device__ __forceinline__ void store_cepstra(float* __restrict__ out, const LogMelRow* log_mel,
                                              int frames) {
  constexpr int WARPS = THREADS < 32 ? 1 : THREADS / 32;
  const int warp = threadIdx.x / 32, frame = threadIdx.x % 32;
  if (frame >= frames) return;
  if constexpr (HAS_DCT && FIRST < CEPSTRA) {
    if (warp == FIRST / 4 % WARPS) {
      constexpr int COUNT = CEPSTRA - FIRST < 4 ? CEPSTRA - FIRST : 4;
      float sums[COUNT] = {};
      add_cepstra<FIRST, COUNT, 0, BANDS>(sums, log_mel[frame].bands);
      store_sums<FIRST, COUNT>(out + frame * STATIC_DIMS, sums);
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
