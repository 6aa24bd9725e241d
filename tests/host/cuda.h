// The part of CUDA that the kernels use, for a host compiler.
#include <algorithm>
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
inline float2 make_float2(float x, float y) { return {x, y}; }
using std::min;

struct Dimension { unsigned x; };
inline Dimension threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads();
