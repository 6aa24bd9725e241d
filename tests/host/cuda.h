// The part of CUDA that the kernels use, for a host compiler.
#include <algorithm>
#include <bit>
#include <cmath>

#define __global__
#define __device__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __log2f log2f

// CUDA's alignments, so that UBSan reports a load that the GPU would refuse.
struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
inline float2 make_float2(float x, float y) { return {x, y}; }
using std::max;
using std::min;
inline float cospif(float x) { return std::cos(M_PI * x); }
inline float __fdiv_rn(float x, float y) { return x / y; }

// Fibers change only at barriers, so these need no lock.
inline void atomicMax(int* at, int value) { *at = max(*at, value); }
inline void atomicMin(unsigned* at, unsigned value) { *at = min(*at, value); }

inline int __clz(int x) { return std::countl_zero((unsigned)x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __popc(unsigned x) { return std::popcount(x); }
inline int __float_as_int(float x) { return std::bit_cast<int>(x); }
inline float __uint_as_float(unsigned x) { return std::bit_cast<float>(x); }
inline double __longlong_as_double(long long x) { return std::bit_cast<double>(x); }

inline unsigned __brev(unsigned x) {
  unsigned result = 0;
  for (int i = 0; i < 32; ++i) result |= (x >> i & 1) << (31 - i);
  return result;
}

inline unsigned __byte_perm(unsigned x, unsigned y, unsigned selector) {
  const unsigned long long bytes = (unsigned long long)y << 32 | x;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i;
  return result;
}

struct Dimension { unsigned x; };
inline Dimension threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads();
