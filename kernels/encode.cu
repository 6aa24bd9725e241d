// Turns float32 rows into a store's narrower values, before they leave the GPU.
//
// The host puts the constants of distmfcc.engines.gpu.encoding in front of this file.
// For every clip that fits its type, the bytes must be those of distmfcc.store.encoding.

#include "batch.cuh"
#include "chunks.cuh"

struct Shared {
  float lowest[THREADS], highest[THREADS];
};
__shared__ Shared shared;

// Of some values. A NaN among them takes both ends.
struct Range {
  float lowest = __uint_as_float(0x7F800000), highest = __uint_as_float(0xFF800000);

  __device__ void widen(float low, float high) {
    if (low < lowest || low != low) lowest = low;
    if (high > highest || high != high) highest = high;
  }
};

// One block per chunk.
//
//   out   [gridDim.x][2][DIMS]       each column's lowest, then its highest; every element written once
//   rows  [rows in the batch][DIMS]
extern "C" __global__ void __launch_bounds__(THREADS)
chunk_ranges(float* __restrict__ out, const float* __restrict__ rows,
             const long long* __restrict__ bounds, long long clips) {
  const Chunk chunk(bounds, clips);
  const Columns<DIMS> columns;
  out += blockIdx.x * (2LL * DIMS);
  rows += chunk.first_row() * DIMS;
  for (int first = 0; first < DIMS; first += columns.AT_ONCE) {
    const int column = first + columns.first;
    const int frames = column < DIMS && !columns.is_idle() ? chunk.frames : 0;
    Range range;
#pragma unroll 8
    for (int frame = columns.first_frame; frame < frames; frame += columns.ROWS_AT_ONCE) {
      const float value = rows[frame * DIMS + column];
      range.widen(value, value);
    }
    if constexpr (columns.ROWS_AT_ONCE > 1) {  // and so there is only one round
      shared.lowest[threadIdx.x] = range.lowest, shared.highest[threadIdx.x] = range.highest;
      __syncthreads();
      for (int i = 1; threadIdx.x < DIMS && i < columns.ROWS_AT_ONCE; ++i) {
        range.widen(shared.lowest[column + i * DIMS], shared.highest[column + i * DIMS]);
      }
    }
    if (columns.first_frame == 0 && column < DIMS) {
      out[column] = range.lowest, out[DIMS + column] = range.highest;
    }
  }
}

// One block per clip, one thread per column.
//
//   out        [clips][2][DIMS]   every element written once; no rows give infinity and -infinity
//   of_chunks  [chunks][2][DIMS]  from `chunk_ranges`
extern "C" __global__ void __launch_bounds__(THREADS)
clip_ranges(float* __restrict__ out, const float* __restrict__ of_chunks,
            const long long* __restrict__ bounds, long long clips) {
  const long long first = bounds[clips + 1 + blockIdx.x], end = bounds[clips + 2 + blockIdx.x];
  out += blockIdx.x * (2LL * DIMS);
  for (int column = threadIdx.x; column < DIMS; column += blockDim.x) {
    Range range;
#pragma unroll 8
    for (long long chunk = first; chunk < end; ++chunk) {
      range.widen(of_chunks[2 * chunk * DIMS + column], of_chunks[(2 * chunk + 1) * DIMS + column]);
    }
    out[column] = range.lowest, out[DIMS + column] = range.highest;
  }
}

// The nearest float16, with ties to even. NVRTC knows that type only with CUDA's headers.
__device__ __forceinline__ unsigned short half_bits(float value) {
  constexpr unsigned BEYOND = 0x47800000, LEAST_NORMAL = 0x38800000;  // 2^16 and 2^-14
  constexpr unsigned BIAS_CHANGE = (127 - 15) << 23;
  const unsigned bits = __float_as_int(value), sign = bits >> 16 & 0x8000, size = bits & 0x7FFFFFFF;
  if (size >= BEYOND) return sign | 0x7C00;
  if (size < LEAST_NORMAL) return sign | (unsigned)rintf(fabsf(value) * 0x1p24f);
  return sign | (size - BIAS_CHANGE + 0xFFF + (size >> 13 & 1)) >> 13;
}

// One block per chunk.
//
//   out   [rows in the batch][DIMS]  every element written once
//   rows  [rows in the batch][DIMS]
extern "C" __global__ void __launch_bounds__(THREADS)
to_float16(unsigned short* __restrict__ out, const float* __restrict__ rows,
           const long long* __restrict__ bounds, long long clips) {
  const Chunk chunk(bounds, clips);
  out += chunk.first_row() * DIMS, rows += chunk.first_row() * DIMS;
#pragma unroll 4
  for (int i = threadIdx.x; i < chunk.frames * DIMS; i += THREADS) out[i] = half_bits(rows[i]);
}

__device__ __forceinline__ float unless_negligible(float value) {
  return fabsf(value) < 0x1p-96f ? 0.0f : value;
}

// A clip may start at any byte.
__device__ __forceinline__ void put_unaligned(unsigned char* out, float value) {
  const unsigned bits = __float_as_int(value);
  for (int byte = 0; byte < 4; ++byte) out[byte] = bits >> 8 * byte & 0xFF;
}

// One block per chunk; a clip's first also writes its scaling. There is no product that could be
// fused with a sum, and __fdiv_rn rounds correctly under any compiler option.
//
//   out     [rows in the batch + SCALING_ROWS for each clip that has rows][DIMS]  each written once
//   rows    [rows in the batch][DIMS]
//   ranges  [clips][2][DIMS]           of each whole clip
//   starts  [clips]                    the row of `out` for each clip's first frame
extern "C" __global__ void __launch_bounds__(THREADS)
to_uint8(unsigned char* __restrict__ out, const float* __restrict__ rows,
         const float* __restrict__ ranges, const long long* __restrict__ starts,
         const long long* __restrict__ bounds, long long clips) {
  const Chunk chunk(bounds, clips);
  const Columns<DIMS> columns;
  if (columns.is_idle()) return;
  out += (starts[chunk.clip] + chunk.first_frame) * DIMS;
  rows += chunk.first_row() * DIMS, ranges += chunk.clip * 2 * DIMS;
  for (int column = columns.first; column < DIMS; column += columns.AT_ONCE) {
    const float offset = unless_negligible(ranges[column]);
    const float scale = unless_negligible(__fdiv_rn(ranges[DIMS + column] - ranges[column], 255.0f));
    if (chunk.first_frame == 0 && columns.first_frame == 0) {
      put_unaligned(out - SCALING_ROWS * DIMS + 4 * column, offset);
      put_unaligned(out - SCALING_ROWS * DIMS + 4 * (DIMS + column), scale);
    }
#pragma unroll 4
    for (int frame = columns.first_frame; frame < chunk.frames; frame += columns.ROWS_AT_ONCE) {
      const float level = scale > 0 ? __fdiv_rn(rows[frame * DIMS + column] - offset, scale) : 0.0f;
      out[frame * DIMS + column] = (unsigned char)fminf(fmaxf(rintf(level), 0.0f), 255.0f);
    }
  }
}
