// Normalisation over the frames of a clip. The host puts DIMS and THREADS in front of this file.

#include "batch.cuh"

static_assert(THREADS % DIMS == 0, "a thread must stay in one column");

struct Shared {
  double sums[THREADS];
  float means[DIMS];
};
__shared__ Shared shared;

// Subtracts from each column of each clip its mean.
//
// One block per clip. Thread t takes elements t, t + THREADS and so on, which are coalesced and all
// in column t % DIMS. Sums are float64 and their order is fixed, so the batch has no effect.
//
//   rows   [rows in the batch][DIMS]  changed in place
//   clips  [gridDim.x]
//
// Must match distmfcc.engines.cpu.
extern "C" __global__ void __launch_bounds__(THREADS)
subtract_mean(float* __restrict__ rows, const Clip* __restrict__ clips) {
  const Clip clip = clips[blockIdx.x];
  if (clip.rows == 0) return;
  float* values = rows + clip.first_row * DIMS;
  const long long count = clip.rows * DIMS;

  double sum = 0;
#pragma unroll 8
  for (long long i = threadIdx.x; i < count; i += THREADS) sum += values[i];
  shared.sums[threadIdx.x] = sum;
  __syncthreads();

  if (threadIdx.x < DIMS) {
    for (int other = threadIdx.x + DIMS; other < THREADS; other += DIMS) sum += shared.sums[other];
    shared.means[threadIdx.x] = sum / clip.rows;
  }
  __syncthreads();

  const float mean = shared.means[threadIdx.x % DIMS];
#pragma unroll 8
  for (long long i = threadIdx.x; i < count; i += THREADS) values[i] -= mean;
}
