// Small DFTs that one thread does in its registers.

__device__ __forceinline__ float2 multiply(float2 a, float2 b) {
  return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x};
}

// cos(2 pi k / n) by its Taylor series, because the library's cosine is not constexpr.
__device__ constexpr double cos_turn(int k, int n) {
  const double angle = 2 * 3.14159265358979323846 * k / n;
  double term = 1, sum = 1;
  for (int i = 2; i < 40; i += 2) {
    term *= -angle * angle / (i * (i - 1));
    sum += term;
  }
  return sum;
}

__device__ constexpr double sin_turn(int k, int n) { return cos_turn(4 * k - n, 4 * n); }

// out[k] and out[k + R/2] = even[k] +- exp(-2 pi i k / R) odd[k], for K <= k < R/2.
template <int R, int K = 0>
__device__ __forceinline__ void join_halves(float2* out, const float2* even, const float2* odd) {
  const float2 a = even[K], b = odd[K];
  if constexpr (K == 0) {
    out[K] = {a.x + b.x, a.y + b.y};
    out[K + R / 2] = {a.x - b.x, a.y - b.y};
  } else if constexpr (4 * K == R) {
    out[K] = {a.x + b.y, a.y - b.x};
    out[K + R / 2] = {a.x - b.y, a.y + b.x};
  } else {
    // With the cosine factored out, this is six multiply-adds rather than eight operations.
    constexpr float cosine = cos_turn(K, R), tangent = sin_turn(K, R) / cos_turn(K, R);
    const float2 turned = {fmaf(tangent, b.y, b.x), fmaf(-tangent, b.x, b.y)};
    out[K] = {fmaf(cosine, turned.x, a.x), fmaf(cosine, turned.y, a.y)};
    out[K + R / 2] = {fmaf(-cosine, turned.x, a.x), fmaf(-cosine, turned.y, a.y)};
  }
  if constexpr (K + 1 < R / 2) join_halves<R, K + 1>(out, even, odd);
}

// The R-point DFT of z, in place and in natural order. R is a power of two.
template <int R>
__device__ __forceinline__ void dft(float2* z) {
  if constexpr (R > 1) {
    float2 even[R / 2], odd[R / 2];
#pragma unroll
    for (int j = 0; j < R / 2; ++j) {
      even[j] = z[2 * j];
      odd[j] = z[2 * j + 1];
    }
    dft<R / 2>(even);
    dft<R / 2>(odd);
    join_halves<R>(z, even, odd);
  }
}
