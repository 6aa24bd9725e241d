// From a tile's log-mel bands to its output rows, with or without the DCT.

// Coefficients FIRST to FIRST + 3 of one frame.
//
// The host puts DCT[DIMS][BANDS] in the source. Unrolled, its weights become part of the
// instructions and cost no loads; a very large table stays a loop.
template <int FIRST>
__device__ __forceinline__ void store_four_cepstra(float* __restrict__ row, const LogMelRow& in) {
  constexpr int COUNT = DIMS - FIRST < 4 ? DIMS - FIRST : 4;
  float sums[4] = {};
#pragma unroll(DIMS * BANDS <= 8192 ? BANDS : 4)
  for (int band = 0; band < BANDS; ++band) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      sums[i] = fmaf(DCT[(FIRST + i) * BANDS + band], in.bands[band], sums[i]);
    }
  }
  if constexpr (DIMS % 4 == 0) {
    *reinterpret_cast<float4*>(row + FIRST) = {sums[0], sums[1], sums[2], sums[3]};
  } else {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) row[FIRST + i] = sums[i];
  }
}

// The warps take groups of four coefficients in turn, with one lane for each frame.
template <int FIRST = 0>
__device__ __forceinline__ void store_cepstra(float* __restrict__ out, const LogMel& log_mel,
                                              int frames) {
  const int warp = threadIdx.x / 32, frame = threadIdx.x % 32;
  if (frame >= frames) return;
  if (warp == FIRST / 4 % (THREADS / 32)) {
    store_four_cepstra<FIRST>(out + frame * DIMS, log_mel[frame]);
  }
  if constexpr (FIRST + 4 < DIMS) store_cepstra<FIRST + 4>(out, log_mel, frames);
}

__device__ __forceinline__ void store_bands(float* __restrict__ out, const LogMel& log_mel,
                                            int frames) {
  for (int i = threadIdx.x; i < frames * BANDS; i += THREADS) {
    out[i] = log_mel[i / BANDS].bands[i % BANDS];
  }
}
