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

// The clamp and then the DCT. One block per chunk, which takes DCT_FRAMES rows at a time.
//
//   out    [rows in the batch][STATIC_DIMS]  every element written once
//   raw    [rows in the batch][RAW_DIMS]
//   peaks  [clips]
extern "C" __global__ void __launch_bounds__(THREADS)
clamp_to_cepstra(float* __restrict__ out, const float* __restrict__ raw,
                 const float* __restrict__ peaks, const long long* __restrict__ bounds,
                 long long clips) {
  if constexpr (CLAMPS && HAS_DCT) {
    constexpr int STEPS = (DCT_FRAMES * RAW_DIMS + THREADS - 1) / THREADS;
    const Chunk chunk(bounds, clips);
    const float least = peaks[chunk.clip] - CLAMP_RANGE;
    for (int done = 0; done < chunk.frames; done += DCT_FRAMES) {
      const int frames = min(chunk.frames - done, DCT_FRAMES);
      const float* in = raw + (chunk.first_row() + done) * RAW_DIMS;
      float* rows = out + (chunk.first_row() + done) * STATIC_DIMS;
      float values[STEPS];
#pragma unroll
      for (int step = 0; step < STEPS; ++step) {
        const int i = step * THREADS + threadIdx.x;
        values[step] = i < frames * RAW_DIMS ? in[i] : 0;
      }
      __syncthreads();  // the last rows have been read
#pragma unroll
      for (int step = 0; step < STEPS; ++step) {
        const unsigned i = step * THREADS + threadIdx.x, frame = i / RAW_DIMS, column = i % RAW_DIMS;
        if (frame >= frames) break;
        if (HAS_ENERGY && column == 0) {
          rows[frame * STATIC_DIMS] = values[step];
        } else {
          shared.log_mel[frame].bands[column - HAS_ENERGY] = raised(values[step], least);
        }
      }
      __syncthreads();
      store_cepstra(rows, shared.log_mel, frames);
    }
  }
}
