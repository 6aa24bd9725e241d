// Normalisation over the frames of a clip. The host puts DIMS and THREADS in front of this file.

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
//   rows        [rows in the batch][DIMS]  changed in place
//   row_bounds  [gridDim.x + 1]            where each clip starts, and where the last one ends
//
// Must match distmfcc.engines.cpu.
extern "C" __global__ void __launch_bounds__(THREADS)
subtract_mean(float* __restrict__ rows, const long long* __restrict__ row_bounds) {
  const long long first = row_bounds[blockIdx.x], frames = row_bounds[blockIdx.x + 1] - first;
  if (frames == 0) return;
  float* values = rows + first * DIMS;
  const long long count = frames * DIMS;

  double sum = 0;
#pragma unroll 8
  for (long long i = threadIdx.x; i < count; i += THREADS) sum += values[i];
  shared.sums[threadIdx.x] = sum;
  __syncthreads();

  if (threadIdx.x < DIMS) {
    for (int other = threadIdx.x + DIMS; other < THREADS; other += DIMS) sum += shared.sums[other];
    shared.means[threadIdx.x] = sum / frames;
  }
  __syncthreads();

  const float mean = shared.means[threadIdx.x % DIMS];
#pragma unroll 8
  for (long long i = threadIdx.x; i < count; i += THREADS) values[i] -= mean;
}
