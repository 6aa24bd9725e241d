// Cuts frames out of the staged samples: DC removal, raw energy, frame pre-emphasis and window.

// A sum over each frame, in one part for each of the threads that share the frame.
template <int COUNT>
struct alignas(16) Parts {
  float at[COUNT][TILE_FRAMES];

  __device__ __forceinline__ float total(int frame) const {
    float sum = at[0][frame];
#pragma unroll(COUNT <= 32 ? COUNT : 8)
    for (int i = 1; i < COUNT; ++i) sum += at[i][frame];
    return sum;
  }
};

using DcParts = Parts<REMOVE_DC ? FIRST_BUTTERFLIES : 1>;
using EnergyParts = Parts<RAW_ENERGY ? FIRST_BUTTERFLIES : HAS_ENERGY ? FRAME_THREADS : 1>;

// Samples j STEP + 2 b and the next, of one frame.
__device__ __forceinline__ float2 pair_of(const Samples& samples, int frame, unsigned b, int j) {
  if constexpr (HOP % 2) {
    const float* at = &samples[0].x + frame * HOP + j * STEP + 2 * b;
    return {at[0], at[1]};
  }
  return (samples + frame * (HOP_PAIRS + GAP))[pair_place<FIRST_BUTTERFLIES>(j, b)];
}

// The sample before that pair. A frame's first sample is its own predecessor.
__device__ __forceinline__ float sample_before(const Samples& samples, int frame, unsigned b, int j) {
  const bool is_first = j == 0 && b == 0;
  if constexpr (HOP % 2) return (&samples[0].x)[frame * HOP + j * STEP + 2 * b - !is_first];
  const unsigned to_gap = (HOP_PAIRS - j * FIRST_BUTTERFLIES % HOP_PAIRS) % HOP_PAIRS;
  const bool follows_gap = to_gap < FIRST_BUTTERFLIES && b % HOP_PAIRS == to_gap;
  const float* at = &(samples + frame * (HOP_PAIRS + GAP))[pair_place<FIRST_BUTTERFLIES>(j, b)].x;
  return at[is_first ? 0 : follows_gap ? -1 - 2 * GAP : -1];
}

// The sum of `term` over those of a butterfly's samples that lie in the frame.
template <class Term>
__device__ __forceinline__ float sum_in_frame(const float2* z, unsigned b, Term term) {
  float even = 0, odd = 0;
#pragma unroll
  for (int j = 0; j * STEP < FRAME_LENGTH; ++j) {
    const bool is_whole = (j + 1) * STEP <= FRAME_LENGTH;
    if (is_whole || j * STEP + 2 * b < FRAME_LENGTH) even += term(z[j].x);
    if (is_whole || j * STEP + 2 * b + 1 < FRAME_LENGTH) odd += term(z[j].y);
  }
  return even + odd;
}

// The inputs of a thread's butterflies in the first pass. Every thread of the block must call it.
//
//   window  [FIRST_RADIX][FIRST_BUTTERFLIES] pairs, zero past the frame's end, and scaled to suit
//           the samples' encoding
__device__ __forceinline__ void cut_frames(Share<FIRST_RADIX>& share, DcParts& dc,
                                           EnergyParts& energy, const Samples& samples,
                                           const float4* __restrict__ window) {
  share.for_each([&](float2* z, int frame, unsigned b) {
#pragma unroll
    for (int j = 0; j < FIRST_RADIX; ++j) {
      z[j] = j * STEP < FRAME_LENGTH ? pair_of(samples, frame, b, j) : make_float2(0, 0);
    }
    if constexpr (REMOVE_DC) dc.at[b][frame] = sum_in_frame(z, b, [](float x) { return x; });
  });
  if constexpr (REMOVE_DC) __syncthreads();

  share.for_each([&](float2* z, int frame, unsigned b) {
    const float mean = REMOVE_DC ? dc.total(frame) / FRAME_LENGTH : 0;
    if constexpr (RAW_ENERGY) {
      energy.at[b][frame] = sum_in_frame(z, b, [&](float x) { return (x - mean) * (x - mean); });
    }
    // Taking the mean off after the pre-emphasis rounds once, and on smaller numbers.
    const float offset = (1 - FRAME_PREEMPHASIS) * mean;
#pragma unroll
    for (int j = 0; j * STEP < FRAME_LENGTH; ++j) {
      float2 pair = z[j];
      if constexpr (FRAME_PREEMPHASIS != 0) {
        pair = {fmaf(-FRAME_PREEMPHASIS, sample_before(samples, frame, b, j), pair.x),
                fmaf(-FRAME_PREEMPHASIS, pair.x, pair.y)};
      }
      if constexpr (REMOVE_DC) pair = {pair.x - offset, pair.y - offset};
      const float2 weight = table_entry<FIRST_BUTTERFLIES>(window, j, b);
      z[j] = {pair.x * weight.x, pair.y * weight.y};
    }
  });
}
