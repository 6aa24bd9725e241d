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
// different banks, and they read the same table entry. The kernel is bound by the L1 cache, where
// such a load costs as much as any other, so each entry is used twice.

#include "butterfly.cuh"

constexpr int POINTS = FFT_SIZE / 2;
constexpr int BINS = POINTS + 1;
constexpr int FIRST_BUTTERFLIES = POINTS / FIRST_RADIX;
constexpr int LAST_BUTTERFLIES = POINTS / LAST_RADIX;
constexpr int FRAME_THREADS = THREADS / TILE_FRAMES;
static_assert(FIRST_RADIX * MIDDLE_RADIX * LAST_RADIX == POINTS);

// In the last pass a thread does butterfly b and its mirror image, LAST_BUTTERFLIES - b. Numbers 0
// and LAST_BUTTERFLIES / 2 are their own. Even sizes let thread 0 take those two; otherwise each
// has a thread, which does it twice.
constexpr bool SHARES_OWN_MIRRORS = LAST_RADIX % 2 == 0 && LAST_BUTTERFLIES % 2 == 0;
static_assert(FRAME_THREADS == LAST_BUTTERFLIES / 2 + !SHARES_OWN_MIRRORS);

// Where a point lies between passes. With under 16 frames, a half-warp spans several butterflies,
// and a gap after every LAST_RADIX points keeps the last pass's reads in different banks.
__device__ constexpr unsigned place(unsigned point) {
  return TILE_FRAMES < 16 && LAST_RADIX % 2 == 0 ? point + point / LAST_RADIX : point;
}

using Points = float2[place(POINTS)][TILE_FRAMES];

// Entries j and j + 1 of a column of a [rows][COLUMNS] table of pairs, in one 16-byte load.
// The table is stored as [rows / 2][COLUMNS][2].
template <int COLUMNS>
__device__ __forceinline__ float2 table_entry(const float4* __restrict__ table, int j, int column) {
  const float4 both = table[j / 2 * COLUMNS + column];
  return j % 2 ? make_float2(both.z, both.w) : make_float2(both.x, both.y);
}

// The inputs of butterfly b, in a pass after the first. STRIDE is s.
template <int R, int STRIDE>
__device__ __forceinline__ void gather(float2* z, const Points& points, int frame, unsigned b) {
  const unsigned first = place(R * (b / STRIDE) * STRIDE + b % STRIDE);
#pragma unroll
  for (int j = 0; j < R; ++j) z[j] = points[first + place(j * STRIDE)][frame];
}

// A thread's butterflies in a pass that goes back to shared memory.
//
// A thread with several takes them from neighbouring frames, which share table entries.
template <int R>
class Share {
 public:
  // Calls action(z, frame, b) for each, where z is its R points.
  template <class Action>
  __device__ __forceinline__ void for_each(Action action) {
#pragma unroll
    for (int i = 0; i < EACH; ++i) {
      if (has(i)) action(z_[i], frame(i), butterfly(i));
    }
  }

  // Every thread of the block must call it.
  __device__ __forceinline__ void transform_into(Points& points) {
    for_each([](float2* z, int, unsigned) { dft<R>(z); });
    __syncthreads();  // the results overwrite the inputs
#pragma unroll
    for (int j = 0; j < R; ++j) {
#pragma unroll
      for (int i = 0; i < EACH; ++i) {
        if (has(i)) points[place(butterfly(i)) + place(j * BUTTERFLIES)][frame(i)] = z_[i][j];
      }
    }
    __syncthreads();
  }

 private:
  static constexpr int BUTTERFLIES = POINTS / R;
  static constexpr int EACH = (BUTTERFLIES + FRAME_THREADS - 1) / FRAME_THREADS;
  static constexpr int FRAMES = EACH % 2 == 0 && TILE_FRAMES > 1 ? 2 : 1;

  __device__ static int frame(int i) { return threadIdx.x * FRAMES % TILE_FRAMES + i % FRAMES; }

  __device__ static unsigned butterfly(int i) {
    return threadIdx.x * FRAMES / TILE_FRAMES + i / FRAMES * FRAMES * FRAME_THREADS;
  }

  __device__ static bool has(int i) {
    return EACH * FRAME_THREADS == BUTTERFLIES || butterfly(i) < BUTTERFLIES;
  }

  float2 z_[EACH][R];
};

// Thread b's two butterflies of the last pass. Number 0 has no twiddles.
//
// The mirror's twiddles are the conjugates times exp(-2 pi i j / R). That factor only rotates the
// DFT's results by one place, so one set of twiddles serves both.
__device__ __forceinline__ void last_pass(float2* own, float2* mirror, const Points& points,
                                          int frame, unsigned b,
                                          const float4* __restrict__ twiddles) {
  constexpr int R = LAST_RADIX;
  const unsigned k = b || !SHARES_OWN_MIRRORS ? b : LAST_BUTTERFLIES / 2;
  float2 rotated[R];
  gather<R, 1>(own, points, frame, b);
  gather<R, 1>(rotated, points, frame, k ? LAST_BUTTERFLIES - k : 0);
#pragma unroll
  for (int j = 1; j < R; ++j) {
    const float2 twiddle = table_entry<LAST_BUTTERFLIES>(twiddles, j, k);
    if (b) own[j] = multiply(own[j], twiddle);
    rotated[j] = multiply(rotated[j], {twiddle.x, -twiddle.y});
  }
  dft<R>(own);
  dft<R>(rotated);
#pragma unroll
  for (int j = 0; j < R; ++j) mirror[j] = rotated[(j + 1) % R];
}

__device__ __forceinline__ float bin_value(float re, float im) {
  const float power = fmaf(re, re, im * im);
  return MAGNITUDE ? sqrtf(power) : power;
}

// A real frame's bins n and POINTS - n both come from points n and POINTS - n. A butterfly and its
// mirror hold exactly such pairs, (own[j], mirror[R - 1 - j]), so threads exchange nothing.
template <class Spectrum>
__device__ __forceinline__ void untangle(Spectrum& spectrum, float2* own, float2* mirror, int frame,
                                         unsigned b, const float4* __restrict__ turns) {
  constexpr int R = LAST_RADIX;
  // The odd samples' share is turned by -i exp(-i angle), and by -i again for a quarter more. With
  // the cosine factored out, that takes two multiply-adds.
  const auto store_bins = [&](int j, float2 turn, bool quarter_more = false) {
    const float cosine = turn.x, tangent = turn.y;
    const float2 p = own[j], q = mirror[R - 1 - j];
    const float2 even = {p.x + q.x, p.y - q.y}, rest = {p.x - q.x, p.y + q.y};
    float2 odd = {fmaf(-tangent, rest.x, rest.y), -fmaf(tangent, rest.y, rest.x)};
    if (quarter_more) odd = {odd.y, -odd.x};
    const int bin = b + j * LAST_BUTTERFLIES;
    spectrum[bin][frame] = bin_value(fmaf(cosine, odd.x, even.x), fmaf(cosine, odd.y, even.y));
    spectrum[POINTS - bin][frame] =
        bin_value(fmaf(-cosine, odd.x, even.x), fmaf(-cosine, odd.y, even.y));
  };

  if constexpr (!SHARES_OWN_MIRRORS) {
#pragma unroll
    for (int j = 0; j < R; ++j) store_bins(j, table_entry<LAST_BUTTERFLIES>(turns, j, b));
  } else {
    if (b == 0) {
      // Thread 0 deals its points into such pairs, and is left with the middle bin.
      spectrum[POINTS / 2][frame] = bin_value(2 * own[R / 2].x, 2 * own[R / 2].y);
      float2 upper[R / 2];
#pragma unroll
      for (int j = 0; j < R / 2; ++j) upper[j] = mirror[R / 2 + j];
#pragma unroll
      for (int j = 0; j < R / 2; ++j) mirror[R - 1 - j] = own[(R - j) % R];
#pragma unroll
      for (int j = 0; j < R / 2; ++j) own[R / 2 + j] = upper[j];
    }
    float2 turn[R / 2];
    const auto load_turns = [&] {
#pragma unroll
      for (int j = 0; j < R / 2; ++j) turn[j] = table_entry<LAST_BUTTERFLIES>(turns, j, b);
    };
    load_turns();
#pragma unroll
    for (int j = 0; j < R / 2; ++j) store_bins(j, turn[j]);
    if (b == 0) {
      b = LAST_BUTTERFLIES / 2;
      load_turns();
    }
#pragma unroll
    for (int j = 0; j < R / 2; ++j) store_bins(R / 2 + j, turn[j], true);
  }
}

// Computes spectrum[bin][frame] for all BINS bins. Every thread of the block must call it.
//
//   first   point j of butterfly b is samples 2n and 2n + 1, where n = b + j FIRST_BUTTERFLIES,
//           windowed and halved. They may come from the memory of `points`, as may `spectrum`.
//   middle  [MIDDLE_RADIX][FIRST_RADIX]      twiddles of the middle pass, by j and k
//   last    [LAST_RADIX][LAST_BUTTERFLIES]   twiddles of the last pass
//   turns   [LAST_RADIX][LAST_BUTTERFLIES]   cos and tan of 2 pi bin / FFT_SIZE, in bin order
template <class Spectrum>
__device__ __forceinline__ void real_spectra(Spectrum& spectrum, Points& points,
                                             Share<FIRST_RADIX>& first,
                                             const float4* __restrict__ middle,
                                             const float4* __restrict__ last,
                                             const float4* __restrict__ turns) {
  first.transform_into(points);
  if constexpr (MIDDLE_RADIX > 1) {
    Share<MIDDLE_RADIX> second;
    second.for_each([&](float2* z, int frame, unsigned b) {
      gather<MIDDLE_RADIX, LAST_RADIX>(z, points, frame, b);
#pragma unroll
      for (int j = 1; j < MIDDLE_RADIX; ++j) {
        z[j] = multiply(z[j], table_entry<FIRST_RADIX>(middle, j, b / LAST_RADIX));
      }
    });
    second.transform_into(points);
  }
  const int frame = threadIdx.x % TILE_FRAMES;
  const unsigned b = threadIdx.x / TILE_FRAMES;
  float2 own[LAST_RADIX], mirror[LAST_RADIX];
  last_pass(own, mirror, points, frame, b, last);
  __syncthreads();  // the spectrum overwrites the points
  untangle(spectrum, own, mirror, frame, b, turns);
}
