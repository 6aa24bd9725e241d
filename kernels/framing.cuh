// Brings a tile's samples into shared memory, pre-emphasised, and cuts frames out of them.
//
// Frames overlap, so each sample is converted once. Clip ends are handled here and nowhere else.

// The FFT's first pass reads a frame in steps of this many samples.
constexpr int STEP = 2 * FIRST_BUTTERFLIES;
constexpr int READ_LENGTH = (FRAME_LENGTH + STEP - 1) / STEP * STEP;
constexpr int TILE_PAIRS = ((TILE_FRAMES - 1) * HOP + READ_LENGTH + 1) / 2;
constexpr int HOP_PAIRS = (HOP + 1) / 2;

// A gap after every hop puts the frames of a half-warp in different banks: their distance, in
// pairs, becomes an odd multiple of the butterflies in a half-warp. An odd hop needs none.
constexpr int BANK_PERIOD = 2 * 16 / TILE_FRAMES;
constexpr int GAP = HOP % 2 ? 0 : (BANK_PERIOD * 3 / 2 - HOP_PAIRS % BANK_PERIOD) % BANK_PERIOD;

__device__ constexpr unsigned pair_place(unsigned pair) { return pair + pair / HOP_PAIRS * GAP; }

// The place of pair step * STRIDE + rest, where rest < STRIDE. If strides and hops line up, it is
// a constant away from the thread's first, which saves four instructions an access.
template <int STRIDE>
__device__ __forceinline__ unsigned pair_place(int step, unsigned rest) {
  if (HOP_PAIRS % STRIDE == 0) return pair_place(step * STRIDE) + rest;
  if (STRIDE % HOP_PAIRS == 0) return pair_place(step * STRIDE) + pair_place(rest);
  return pair_place(step * STRIDE + rest);
}

using Samples = float2[pair_place(TILE_PAIRS)];

template <class Sample>
struct alignas(2 * sizeof(Sample)) SamplePair {
  Sample even, odd;
};

// INSIDE: the tile touches neither end of its clip, so no read needs a check.
// All loads come first and have no branch between them, so that their latencies overlap.
template <bool INSIDE, class Sample>
__device__ __forceinline__ void stage(Samples& samples, const Sample* __restrict__ in, Tile tile) {
  constexpr int STEPS = (TILE_PAIRS + THREADS - 1) / THREADS;
  constexpr bool PAIRS_ALIGNED = TILE_FRAMES * HOP % 2 == 0;
  const auto wanted = [](int step) {
    return (step + 1) * THREADS <= TILE_PAIRS || step * THREADS + threadIdx.x < TILE_PAIRS;
  };
  const int left = tile.samples_left - 2 * (int)threadIdx.x;
  const auto has = [&](int step, int odd) { return INSIDE || 2 * step * THREADS + odd < left; };
  const Sample* mine = in + 2 * threadIdx.x;

  SamplePair<Sample> pairs[STEPS] = {};
  Sample before[STEPS] = {};
#pragma unroll
  for (int step = 0; step < STEPS; ++step) {
    const Sample* at = mine + 2 * step * THREADS;
    if (wanted(step) && has(step, 1)) {
      if constexpr (PAIRS_ALIGNED) {
        pairs[step] = *reinterpret_cast<const SamplePair<Sample>*>(at);
      } else {
        pairs[step] = {at[0], at[1]};
      }
    }
    const bool is_first = !INSIDE && step == 0 && threadIdx.x == 0 && tile.starts_clip;
    if (wanted(step) && has(step, 0) && !is_first) before[step] = at[-1];
  }
  // A clip of odd length ends in half a pair.
  const float last = INSIDE ? 0 : in[min(tile.samples_left, 2 * TILE_PAIRS) - 1];

  // Scaling by a power of two is exact, so 16-bit samples and floats give the same bits.
  constexpr float UNIT = sizeof(Sample) == sizeof(short) ? 1.0f / 32768 : 1.0f;
#pragma unroll
  for (int step = 0; step < STEPS; ++step) {
    const float previous = before[step], odd = pairs[step].odd;
    const float even = has(step, 1) ? pairs[step].even : last;
    // Padding comes after pre-emphasis, so all is zero past the end.
    const float2 emphasised = {has(step, 0) ? fmaf(-PREEMPHASIS, previous, even) * UNIT : 0,
                               has(step, 1) ? fmaf(-PREEMPHASIS, even, odd) * UNIT : 0};
    if (wanted(step)) samples[pair_place<THREADS>(step, threadIdx.x)] = emphasised;
  }
}

template <class Sample>
__device__ __forceinline__ void stage_as(Samples& samples, const unsigned char* batch, Tile tile) {
  const Sample* in = reinterpret_cast<const Sample*>(batch + tile.offset);
  if (!tile.starts_clip && tile.samples_left >= 2 * TILE_PAIRS) {
    stage<true>(samples, in, tile);
  } else {
    stage<false>(samples, in, tile);
  }
}

__device__ __forceinline__ void stage_tile(Samples& samples, const unsigned char* batch, Tile tile) {
  if (tile.encoding == INT16) {
    stage_as<short>(samples, batch, tile);
  } else {
    stage_as<float>(samples, batch, tile);
  }
}

// Samples j STEP + 2 b and the next, of one frame, times the window.
//
//   window  [FIRST_RADIX][FIRST_BUTTERFLIES] pairs, zero past the frame's end
__device__ __forceinline__ float2 windowed_pair(const Samples& samples, int frame, unsigned b, int j,
                                                const float4* __restrict__ window) {
  if (j * STEP >= FRAME_LENGTH) return {0, 0};
  float2 pair;
  if constexpr (HOP % 2) {
    const float* at = &samples[0].x + frame * HOP + j * STEP + 2 * b;
    pair = {at[0], at[1]};
  } else {
    pair = (samples + frame * (HOP_PAIRS + GAP))[pair_place<FIRST_BUTTERFLIES>(j, b)];
  }
  const float2 weight = table_entry<FIRST_BUTTERFLIES>(window, j, b);
  return {pair.x * weight.x, pair.y * weight.y};
}
