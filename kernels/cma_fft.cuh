// The spectra of a tile of real frames, by the CMA (consistent memory access) FFT.
//
// A frame's even and odd samples are the real and imaginary parts of POINTS complex numbers. Two
// frames never share a transform, since rounding noise from one would leak into a silent other.
//
// In a pass of radix R, with s = POINTS / (product of the radices so far, R included) and
// (k, r) = divmod(b, s), butterfly b reads x[(R k + j) s + r] for j < R, multiplies by
// exp(-2 pi i j k s / POINTS), does an R-point DFT and writes y[b + j POINTS / R]. There is no bit
// reversal. The passes have FIRST_RADIX, MIDDLE_RADIX (1: no such pass) and LAST_RADIX.
//
// The frames of a tile lie side by side, both in shared memory and across the lanes of a warp.
// Neighbouring threads so do the same butterfly on different frames: their accesses fall in
// different banks, and they read the same table entry.

#include "butterfly.cuh"

constexpr int POINTS = FFT_SIZE / 2;
constexpr int BINS = POINTS + 1;
constexpr int FIRST_BUTTERFLIES = POINTS / FIRST_RADIX;
constexpr int LAST_BUTTERFLIES = POINTS / LAST_RADIX;
constexpr int FRAME_THREADS = THREADS / TILE_FRAMES;
static_assert(FIRST_RADIX * MIDDLE_RADIX * LAST_RADIX == POINTS);
static_assert(2 * FRAME_THREADS == LAST_BUTTERFLIES, "a thread does a mirrored pair in the end");

// Where a point lies between passes. With under 16 frames, a half-warp spans several butterflies,
// and a gap after every LAST_RADIX points keeps the last pass's reads in different banks.
__device__ constexpr unsigned place(unsigned point) {
  return TILE_FRAMES < 16 ? point + point / LAST_RADIX : point;
}

using Points = float2[place(POINTS)][TILE_FRAMES];

// Entries j and j + 1 of a column of a [rows][COLUMNS] table of pairs, in one 16-byte load.
// The table is stored as [rows / 2][COLUMNS][2].
template <int COLUMNS>
__device__ __forceinline__ float2 table_entry(const float4* __restrict__ table, int j, int column) {
  const float4 both = table[j / 2 * COLUMNS + column];
  return j % 2 ? make_float2(both.z, both.w) : make_float2(both.x, both.y);
}

// Everything but the store of one butterfly, in a pass after the first. STRIDE is s.
template <int R, int STRIDE>
__device__ __forceinline__ void butterfly(float2* z, const Points& points, int frame, unsigned b,
                                          const float4* __restrict__ twiddles) {
  const unsigned k = b / STRIDE, first = place(R * k * STRIDE + b % STRIDE);
#pragma unroll
  for (int j = 0; j < R; ++j) {
    z[j] = points[first + place(j * STRIDE)][frame];
    if (j) z[j] = multiply(z[j], table_entry<POINTS / (R * STRIDE)>(twiddles, j, k));
  }
  dft<R>(z);
}

// One pass that goes back to shared memory. `compute(z, b)` fills z with butterfly b's results.
template <int R, class Compute>
__device__ __forceinline__ void pass(Points& points, int frame, unsigned thread, Compute compute) {
  constexpr int EACH = POINTS / R / FRAME_THREADS;
  static_assert(EACH * FRAME_THREADS * R == POINTS);
  float2 z[EACH][R];
#pragma unroll
  for (int i = 0; i < EACH; ++i) compute(z[i], thread + i * FRAME_THREADS);
  __syncthreads();  // the results overwrite the inputs
#pragma unroll
  for (int i = 0; i < EACH; ++i) {
    const unsigned first = place(thread + i * FRAME_THREADS);
#pragma unroll
    for (int j = 0; j < R; ++j) points[first + place(j * POINTS / R)][frame] = z[i][j];
  }
  __syncthreads();
}

__device__ __forceinline__ float bin_value(float re, float im) {
  const float power = fmaf(re, re, im * im);
  return MAGNITUDE ? sqrtf(power) : power;
}

// Computes spectrum[bin][frame] for all BINS bins. Every thread of the block must call it.
//
//   load       load(b, j) gives samples 2n and 2n + 1, where n = b + j FIRST_BUTTERFLIES, windowed
//              and halved. They may lie in the memory of `points`, and so may `spectrum`.
//   middle     [MIDDLE_RADIX][FIRST_RADIX]       twiddles of the middle pass, by j and k
//   last       [LAST_RADIX][LAST_BUTTERFLIES]    twiddles of the last pass
//   untangle   [LAST_RADIX][LAST_BUTTERFLIES]    -i exp(-2 pi i bin / FFT_SIZE), in bin order
template <class Spectrum, class Load>
__device__ __forceinline__ void real_spectra(Spectrum& spectrum, Points& points, Load load,
                                             const float4* __restrict__ middle,
                                             const float4* __restrict__ last,
                                             const float4* __restrict__ untangle) {
  const int frame = threadIdx.x % TILE_FRAMES;
  const unsigned thread = threadIdx.x / TILE_FRAMES;

  pass<FIRST_RADIX>(points, frame, thread, [&](float2* z, unsigned b) {
#pragma unroll
    for (int j = 0; j < FIRST_RADIX; ++j) z[j] = load(b, j);
    dft<FIRST_RADIX>(z);
  });
  if constexpr (MIDDLE_RADIX > 1) {
    pass<MIDDLE_RADIX>(points, frame, thread, [&](float2* z, unsigned b) {
      butterfly<MIDDLE_RADIX, LAST_RADIX>(z, points, frame, b, middle);
    });
  }

  // A real frame's bins n and POINTS - n both need points n and POINTS - n. Butterflies b and
  // LAST_BUTTERFLIES - b give exactly such pairs, so one thread does both and nothing is exchanged.
  constexpr int R = LAST_RADIX;
  float2 own[R], mirror[R];
  butterfly<R, 1>(own, points, frame, thread, last);
  butterfly<R, 1>(mirror, points, frame, thread ? LAST_BUTTERFLIES - thread : FRAME_THREADS, last);
  __syncthreads();  // the spectrum overwrites the points

  // Thread 0 has the two butterflies that are their own mirror images. It deals them into the same
  // pairs (own[j], mirror[R - 1 - j]) that the others have, and is left with the middle bin.
  if (thread == 0) {
    spectrum[POINTS / 2][frame] = bin_value(2 * own[R / 2].x, 2 * own[R / 2].y);
    float2 upper[R / 2];
#pragma unroll
    for (int j = 0; j < R / 2; ++j) upper[j] = mirror[R / 2 + j];
#pragma unroll
    for (int j = 0; j < R / 2; ++j) mirror[R - 1 - j] = own[(R - j) % R];
#pragma unroll
    for (int j = 0; j < R / 2; ++j) own[R / 2 + j] = upper[j];
  }
#pragma unroll
  for (int j = 0; j < R; ++j) {
    const unsigned b = j >= R / 2 && thread == 0 ? FRAME_THREADS : thread;
    const float2 p = own[j], q = mirror[R - 1 - j];
    const float2 even = {p.x + q.x, p.y - q.y};
    const float2 odd = multiply({p.x - q.x, p.y + q.y}, table_entry<LAST_BUTTERFLIES>(untangle, j, b));
    const int bin = b + j * LAST_BUTTERFLIES;
    spectrum[bin][frame] = bin_value(even.x + odd.x, even.y + odd.y);
    spectrum[POINTS - bin][frame] = bin_value(even.x - odd.x, even.y - odd.y);
  }
}
