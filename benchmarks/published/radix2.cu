// Radix-2 FFTs of POINTS = 2^PASSES complex points: Cooley-Tukey and CMA, a thread per butterfly.
//
// The kernels for global memory do one pass over all transforms, and take their number of threads
// last. Those for shared memory do all passes, with a block of POINTS / 2 threads per transform.
//
//   twiddles  [2 POINTS]  entry 2^pass + k is exp(-pi i k / 2^pass), so a pass reads one run

#include "butterfly.cuh"

constexpr int POINTS = 1 << PASSES, HALF = POINTS / 2, BINS = POINTS + 1;

struct Shared {
  float2 points[2][POINTS];
};
__shared__ Shared shared;

__device__ __forceinline__ unsigned thread_number() { return blockIdx.x * blockDim.x + threadIdx.x; }

__device__ __forceinline__ unsigned reversed(unsigned point) { return __brev(point) >> (32 - PASSES); }

// A gap after each sixteenth of the points puts bit-reversed neighbours in different banks.
__device__ __forceinline__ unsigned spread(unsigned point) { return point + point / (POINTS / 16); }

__device__ __forceinline__ void butterfly(float2& sum, float2& difference, float2 a, float2 b,
                                          float2 twiddle) {
  b = multiply(b, twiddle);
  sum = {a.x + b.x, a.y + b.y};
  difference = {a.x - b.x, a.y - b.y};
}

// In place, on points in bit-reversed order. Which two a thread writes changes with the pass.
template <bool IS_SPREAD>
__device__ __forceinline__ void cooley_tukey(float2* x, const float2* __restrict__ twiddles,
                                             unsigned t, int pass) {
  const unsigned span = 1 << pass, k = t & (span - 1), first = 2 * t - k;
  float2& a = x[IS_SPREAD ? spread(first) : first];
  float2& b = x[IS_SPREAD ? spread(first + span) : first + span];
  butterfly(a, b, a, b, twiddles[span + k]);
}

// Thread t writes points t and t + HALF in every pass.
__device__ __forceinline__ void cma(float2* y, const float2* x, const float2* __restrict__ twiddles,
                                    unsigned t, int pass) {
  const unsigned stride = HALF >> pass, k = t >> (PASSES - 1 - pass), first = t + k * stride;
  butterfly(y[t], y[t + HALF], x[first], x[first + stride], twiddles[(1 << pass) + k]);
}

// Returns the block's transform, in shared memory.
__device__ __forceinline__ const float2* cma_in_shared(const float2* __restrict__ in,
                                                       const float2* __restrict__ twiddles) {
  in += (long long)blockIdx.x * POINTS;
#pragma unroll
  for (int pass = 0; pass < PASSES; ++pass) {
    cma(shared.points[pass % 2], pass ? shared.points[1 - pass % 2] : in, twiddles, threadIdx.x, pass);
    __syncthreads();
  }
  return shared.points[(PASSES - 1) % 2];
}

// A bin of 2 POINTS real samples, from the transform z of their pairs.
__device__ __forceinline__ float real_power(const float2* z, const float2* __restrict__ twiddles,
                                            unsigned bin) {
  const float2 p = z[bin % POINTS], q = z[(POINTS - bin) % POINTS];
  const float2 turn = bin < POINTS ? twiddles[POINTS + bin] : make_float2(-1, 0);
  const float2 odd = multiply({p.y + q.y, q.x - p.x}, turn);
  const float re = p.x + q.x + odd.x, im = p.y - q.y + odd.y;
  return 0.25f * (re * re + im * im);
}

extern "C" __global__ void reverse_bits(float2* __restrict__ out, const float2* __restrict__ in,
                                        long long butterflies) {
  const unsigned i = thread_number();
  if (i >= butterflies) return;
  const long long start = (long long)(i / HALF) * POINTS;
  const unsigned t = i % HALF, source = reversed(t);
  out[start + t] = in[start + source];
  out[start + t + HALF] = in[start + source + 1];
}

extern "C" __global__ void cooley_tukey_pass(float2* points, const float2* __restrict__ twiddles,
                                             long long pass, long long butterflies) {
  const unsigned i = thread_number();
  if (i >= butterflies) return;
  cooley_tukey<false>(points + (long long)(i / HALF) * POINTS, twiddles, i % HALF, pass);
}

extern "C" __global__ void cma_pass(float2* __restrict__ out, const float2* __restrict__ in,
                                    const float2* __restrict__ twiddles, long long pass,
                                    long long butterflies) {
  const unsigned i = thread_number();
  if (i >= butterflies) return;
  const long long start = (long long)(i / HALF) * POINTS;
  cma(out + start, in + start, twiddles, i % HALF, pass);
}

extern "C" __global__ void __launch_bounds__(HALF)
cooley_tukey_shared(float2* __restrict__ out, const float2* __restrict__ in,
                    const float2* __restrict__ twiddles) {
  const long long start = (long long)blockIdx.x * POINTS;
  const unsigned t = threadIdx.x;
  float2* x = reinterpret_cast<float2*>(&shared);
  // A thread's two points are neighbours once reversed, so the first pass needs no exchange.
  butterfly(x[spread(reversed(t))], x[spread(reversed(t) + 1)], in[start + t], in[start + t + HALF],
            twiddles[1]);
  __syncthreads();
#pragma unroll
  for (int pass = 1; pass < PASSES; ++pass) {
    cooley_tukey<true>(x, twiddles, t, pass);
    __syncthreads();
  }
  out[start + t] = x[spread(t)];
  out[start + t + HALF] = x[spread(t + HALF)];
}

extern "C" __global__ void __launch_bounds__(HALF)
cma_shared(float2* __restrict__ out, const float2* __restrict__ in,
           const float2* __restrict__ twiddles) {
  const float2* z = cma_in_shared(in, twiddles);
  out += (long long)blockIdx.x * POINTS;
  out[threadIdx.x] = z[threadIdx.x];
  out[threadIdx.x + HALF] = z[threadIdx.x + HALF];
}

// `cma_shared` and `real_powers` in one.
extern "C" __global__ void __launch_bounds__(HALF)
cma_shared_powers(float* __restrict__ out, const float2* __restrict__ in,
                  const float2* __restrict__ twiddles) {
  const float2* z = cma_in_shared(in, twiddles);
  out += (long long)blockIdx.x * BINS;
  for (unsigned bin = threadIdx.x; bin < BINS; bin += HALF) out[bin] = real_power(z, twiddles, bin);
}

// out[frames][BINS], from the transforms of real frames' pairs of samples.
extern "C" __global__ void real_powers(float* __restrict__ out, const float2* __restrict__ in,
                                       const float2* __restrict__ twiddles, long long bins) {
  const unsigned i = thread_number();
  if (i < bins) out[i] = real_power(in + (long long)(i / BINS) * POINTS, twiddles, i % BINS);
}

// For cuFFT, which gives the bins themselves.
extern "C" __global__ void powers(float* __restrict__ out, const float2* __restrict__ in,
                                  long long bins) {
  const unsigned i = thread_number();
  if (i < bins) out[i] = in[i].x * in[i].x + in[i].y * in[i].y;
}
