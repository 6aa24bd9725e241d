// Float64 sums, in the rows that distmfcc.dsp.moments describes. Their order is fixed, so the batch
// has no effect.

template <int WIDTH>
__device__ __forceinline__ void sum_chunk(double* __restrict__ out, const float* __restrict__ rows,
                                          const Chunk& chunk) {
  const Columns<WIDTH> columns;
  out += blockIdx.x * (1LL + 2 * WIDTH);
  rows += chunk.first_row() * WIDTH;
  if (threadIdx.x == 0) out[0] = chunk.frames;
  for (int first = 0; first < WIDTH; first += columns.AT_ONCE) {
    const int column = first + columns.first;
    const int frames = column < WIDTH && !columns.is_idle() ? chunk.frames : 0;
    double sum = 0, squares = 0;
#pragma unroll 8
    for (int frame = columns.first_frame; frame < frames; frame += columns.ROWS_AT_ONCE) {
      const double value = rows[frame * WIDTH + column];
      sum += value, squares += value * value;
    }
    if constexpr (columns.ROWS_AT_ONCE > 1) {
      shared.sums[0][threadIdx.x] = sum, shared.sums[1][threadIdx.x] = squares;
      __syncthreads();
      for (int i = 1; threadIdx.x < WIDTH && i < columns.ROWS_AT_ONCE; ++i) {
        sum += shared.sums[0][column + i * WIDTH], squares += shared.sums[1][column + i * WIDTH];
      }
    }
    if (columns.first_frame == 0 && column < WIDTH) {
      out[1 + column] = sum, out[1 + WIDTH + column] = squares;
    }
  }
}

// One block per chunk.
//
//   out    [gridDim.x][1 + 2 width]    every element written once
//   rows   [rows in the batch][width]  where width is STATIC_DIMS or DIMS
extern "C" __global__ void __launch_bounds__(THREADS)
sum_chunks(double* __restrict__ out, const float* __restrict__ rows, long long width,
           const long long* __restrict__ bounds, long long clips) {
  const Chunk chunk(bounds, clips);
  width == DIMS ? sum_chunk<DIMS>(out, rows, chunk) : sum_chunk<STATIC_DIMS>(out, rows, chunk);
}

// One block per clip, one thread per sum.
//
//   out         [clips][sums]   every element written once
//   chunk_sums  [chunks][sums]  from `sum_chunks`
extern "C" __global__ void sum_clips(double* __restrict__ out, const double* __restrict__ chunk_sums,
                                     long long sums, const long long* __restrict__ bounds,
                                     long long clips) {
  const long long first = bounds[clips + 1 + blockIdx.x], end = bounds[clips + 2 + blockIdx.x];
  for (int i = threadIdx.x; i < sums; i += blockDim.x) {
    double total = 0;
#pragma unroll 8
    for (long long chunk = first; chunk < end; ++chunk) total += chunk_sums[chunk * sums + i];
    out[blockIdx.x * sums + i] = total;
  }
}
