// Small DFTs that one thread does in its registers.

__device__ __forceinline__ float2 multiply(float2 a, float2 b) {
  return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x};
}

// cos(2 pi k / n) by its Taylor series, because the library's cosine is not constexpr.
__device__ constexpr double cos_turn(int k, int n) {
  const double angle = 2 * 3.14159265358979323846 * ((k + n / 2) % n - n / 2) / n;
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

// The DFT of 3 or 5 points. Inputs j and R - j share their cosines and sines.
template <int R>
__device__ __forceinline__ void prime_dft(float2* z) {
  constexpr int HALF = R / 2;
  constexpr float cosines[] = {1, cos_turn(1, R), cos_turn(2, R), cos_turn(3, R), cos_turn(4, R)};
  constexpr float sines[] = {0, sin_turn(1, R), sin_turn(2, R), sin_turn(3, R), sin_turn(4, R)};
  const float2 first = z[0];
  float2 sums[HALF], differences[HALF];
#pragma unroll
  for (int j = 1; j <= HALF; ++j) {
    sums[j - 1] = {z[j].x + z[R - j].x, z[j].y + z[R - j].y};
    differences[j - 1] = {z[j].x - z[R - j].x, z[j].y - z[R - j].y};
    z[0] = {z[0].x + sums[j - 1].x, z[0].y + sums[j - 1].y};
  }
#pragma unroll
  for (int k = 1; k <= HALF; ++k) {
    // The first sine is factored out, and comes back in the last multiply-add.
    float2 even = first, odd = differences[0];
#pragma unroll
    for (int j = 1; j <= HALF; ++j) {
      const float cosine = cosines[j * k % R], ratio = sines[j * k % R] / sines[k];
      const float2 sum = sums[j - 1], difference = differences[j - 1];
      even = {fmaf(cosine, sum.x, even.x), fmaf(cosine, sum.y, even.y)};
      if (j > 1) odd = {fmaf(ratio, difference.x, odd.x), fmaf(ratio, difference.y, odd.y)};
    }
    z[k] = {fmaf(sines[k], odd.y, even.x), fmaf(-sines[k], odd.x, even.y)};
    z[R - k] = {fmaf(-sines[k], odd.y, even.x), fmaf(sines[k], odd.x, even.y)};
  }
}

template <int R>
struct Roots {
  float re[R], im[R];

  __device__ constexpr Roots() : re(), im() {
    for (int k = 0; k < R; ++k) re[k] = cos_turn(k, R), im[k] = -sin_turn(k, R);
  }
};

template <int R>
__device__ __forceinline__ void dft(float2* z);

// The DFT of P Q points, for a prime P. Unless P divides Q, the Chinese remainder theorem orders
// the points so that no twiddles are needed.
template <int P, int Q>
__device__ __forceinline__ void composite_dft(float2* z) {
  constexpr int R = P * Q;
  constexpr bool COPRIME = Q % P != 0;
  constexpr Roots<R> roots;
  float2 rows[P][Q];
#pragma unroll
  for (int p = 0; p < P; ++p) {
#pragma unroll
    for (int q = 0; q < Q; ++q) rows[p][q] = z[(P * q + (COPRIME ? Q : 1) * p) % R];
    dft<Q>(rows[p]);
  }
#pragma unroll
  for (int q = 0; q < Q; ++q) {
    float2 column[P];
#pragma unroll
    for (int p = 0; p < P; ++p) {
      const bool turns = !COPRIME && p * q;
      column[p] = turns ? multiply(rows[p][q], {roots.re[p * q], roots.im[p * q]}) : rows[p][q];
    }
    prime_dft<P>(column);
#pragma unroll
    for (int p = 0; p < P; ++p) z[q + Q * p] = column[COPRIME ? (q + Q * p) % P : p];
  }
}

// The R-point DFT of z, in place and in natural order. R has no prime factor above 5.
template <int R>
__device__ __forceinline__ void dft(float2* z) {
  if constexpr (R % 5 == 0) {
    composite_dft<5, R / 5>(z);
  } else if constexpr (R % 3 == 0) {
    composite_dft<3, R / 3>(z);
  } else if constexpr (R > 1) {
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
