// Raises the bands that lie over CLAMP_RANGE below their clip's peak.

// A NaN stays one.
__device__ __forceinline__ float raised(float band, float least) { return band < least ? least : band; }

// In place, for rows that need no DCT. One block per chunk.
//
//   rows   [rows in the batch][RAW_DIMS]  only the values that change are written
//   peaks  [clips]                        from `features`
extern "C" __global__ void __launch_bounds__(THREADS)
clamp_bands(float* __restrict__ rows, const float* __restrict__ peaks,
            const long long* __restrict__ bounds, long long clips) {
  constexpr int WIDTH = RAW_DIMS % 4 ? 1 : 4, AT_ONCE = 4;
  struct alignas(4 * WIDTH) Values {
    float at[WIDTH];
  };
  const Chunk chunk(bounds, clips);
  const float least = peaks[chunk.clip] - CLAMP_RANGE;
  Values* all = reinterpret_cast<Values*>(rows + chunk.first_row() * RAW_DIMS);
  const int count = chunk.frames * (RAW_DIMS / WIDTH);
  for (int first = threadIdx.x; first < count; first += AT_ONCE * THREADS) {
    Values values[AT_ONCE];
#pragma unroll
    for (int k = 0; k < AT_ONCE; ++k) {
      if (first + k * THREADS < count) values[k] = all[first + k * THREADS];
    }
#pragma unroll
    for (int k = 0; k < AT_ONCE; ++k) {
      const int i = first + k * THREADS;
      if (i >= count) break;
      bool changes = false;
#pragma unroll
      for (int j = 0; j < WIDTH; ++j) {
        const bool is_energy = HAS_ENERGY && (i * WIDTH + j) % RAW_DIMS == 0;
        if (values[k].at[j] < least && !is_energy) values[k].at[j] = least, changes = true;
      }
      if (changes) all[i] = values[k];
    }
  }
}

// Brings bands FIRST_BAND on of all a chunk's frames into shared memory, clamped.
template <int FIRST_BAND>
__device__ __forceinline__ void stage_bands(const float* __restrict__ raw, int frames, float least) {
  constexpr int FRAMES_AT_ONCE = THREADS / BANDS_AT_ONCE;
  const int band = threadIdx.x % BANDS_AT_ONCE, first = threadIdx.x / BANDS_AT_ONCE;
  const int end = FIRST_BAND + band < BANDS ? frames : 0;
  raw += first * RAW_DIMS + HAS_ENERGY + FIRST_BAND + band;
  __syncthreads();  // the last bands have been read
#pragma unroll 16
  for (int frame = 0; frame < CHUNK_FRAMES; frame += FRAMES_AT_ONCE) {
    const float value = first + frame < end ? raw[frame * RAW_DIMS] : 0;
    shared.bands[first + frame][band] = raised(value, least);
  }
  __syncthreads();
}

// Adds to coefficients FIRST to FIRST + COUNT - 1 of a thread's frame.
template <int FIRST, int COUNT, int FIRST_BAND = 0>
__device__ __forceinline__ void add_bands(float* sums, const float* __restrict__ raw, int frames,
                                          float least) {
  constexpr int AT_ONCE = BANDS - FIRST_BAND < BANDS_AT_ONCE ? BANDS - FIRST_BAND : BANDS_AT_ONCE;
  stage_bands<FIRST_BAND>(raw, frames, least);
  add_cepstra<FIRST, COUNT, FIRST_BAND, AT_ONCE>(sums, shared.bands[threadIdx.x]);
  if constexpr (FIRST_BAND + AT_ONCE < BANDS) {
    add_bands<FIRST, COUNT, FIRST_BAND + AT_ONCE>(sums, raw, frames, least);
  }
}

// As many coefficients at a time as the registers hold.
template <int FIRST = 0>
__device__ __forceinline__ void clamped_cepstra(float* __restrict__ out,
                                                const float* __restrict__ raw, int frames,
                                                float least) {
  if constexpr (CLAMPS && HAS_DCT && FIRST < CEPSTRA) {
    constexpr int COUNT = CEPSTRA - FIRST < 40 ? CEPSTRA - FIRST : 40;
    float sums[COUNT] = {};
    add_bands<FIRST, COUNT>(sums, raw, frames, least);
    if (threadIdx.x < frames) store_sums<FIRST, COUNT>(out + threadIdx.x * STATIC_DIMS, sums);
    clamped_cepstra<FIRST + COUNT>(out, raw, frames, least);
  }
}

// The clamp and then the DCT. One block per chunk, one thread per frame.
//
// The weights are part of the instructions, which outgrow their cache. So all warps run the same.
//
//   out    [rows in the batch][STATIC_DIMS]  every element written once
//   raw    [rows in the batch][RAW_DIMS]
//   peaks  [clips]
extern "C" __global__ void __launch_bounds__(THREADS, 3)
clamp_to_cepstra(float* __restrict__ out, const float* __restrict__ raw,
                 const float* __restrict__ peaks, const long long* __restrict__ bounds,
                 long long clips) {
  static_assert(THREADS == CHUNK_FRAMES);
  const Chunk chunk(bounds, clips);
  out += chunk.first_row() * STATIC_DIMS, raw += chunk.first_row() * RAW_DIMS;
  if (HAS_ENERGY && threadIdx.x < chunk.frames) {
    out[threadIdx.x * STATIC_DIMS] = raw[threadIdx.x * RAW_DIMS];
  }
  clamped_cepstra(out, raw, chunk.frames, peaks[chunk.clip] - CLAMP_RANGE);
}
