// Brings a tile's samples into shared memory, with the signal's pre-emphasis, on their own scale.
//
// Frames overlap, so each sample is converted once. Clip ends are handled here and nowhere else.

// The FFT's first pass reads a frame in steps of this many samples.
constexpr int STEP = 2 * FIRST_BUTTERFLIES;
constexpr int READ_LENGTH = (FRAME_LENGTH + STEP - 1) / STEP * STEP;
constexpr int TILE_PAIRS = ((TILE_FRAMES - 1) * HOP + READ_LENGTH + 1) / 2;
constexpr int HOP_PAIRS = (HOP + 1) / 2;

// A gap after every hop puts the frames of a half-warp in different banks: their distance, in
// pairs, becomes an odd multiple of the butterflies in a half-warp. An odd hop needs none, and
// gaps never add more than a quarter.
constexpr int BANK_PERIOD = 2 * 16 / TILE_FRAMES;
constexpr bool HAS_GAPS = HOP % 2 == 0 && HOP_PAIRS >= 4 * BANK_PERIOD;
constexpr int GAP = HAS_GAPS ? (BANK_PERIOD * 3 / 2 - HOP_PAIRS % BANK_PERIOD) % BANK_PERIOD : 0;

__device__ constexpr unsigned pair_place(unsigned pair) { return pair + pair / HOP_PAIRS * GAP; }

// The place of pair step * STRIDE + rest, where rest < STRIDE. If strides and hops line up, it is
// a constant away from the thread's first, which saves four instructions an access.
template <int STRIDE>
__device__ __forceinline__ unsigned pair_place(int step, unsigned rest) {
  if (step * STRIDE % HOP_PAIRS + STRIDE <= HOP_PAIRS) return pair_place(step * STRIDE) + rest;
  if (step * STRIDE % HOP_PAIRS == 0) return pair_place(step * STRIDE) + pair_place(rest);
  return pair_place(step * STRIDE + rest);
}

using Samples = float2[pair_place(TILE_PAIRS)];

template <class Sample>
struct alignas(2 * sizeof(Sample)) SamplePair {
  Sample even, odd;
};

__device__ __forceinline__ float emphasised(float sample, float previous) {
  return SIGNAL_PREEMPHASIS ? fmaf(-SIGNAL_PREEMPHASIS, previous, sample) : sample;
}

// Past the clip's ends it stages zeros, since padding comes after pre-emphasis.
//
// PLAIN: the tile touches neither end and its pairs are aligned, so no read needs a check.
// All loads come first and have no branch between them, so that their latencies overlap.
template <bool PLAIN, class Sample>
__device__ __forceinline__ void stage(Samples& samples, const Sample* __restrict__ in, Tile tile) {
  constexpr int STEPS = (TILE_PAIRS + THREADS - 1) / THREADS;
  const auto wanted = [](int step) {
    return (step + 1) * THREADS <= TILE_PAIRS || step * THREADS + threadIdx.x < TILE_PAIRS;
  };
  const unsigned first = tile.samples_before + 2 * threadIdx.x;
  const unsigned count = tile.samples_before + tile.samples_left;
  const auto has = [&](int step, int i) { return PLAIN || first + 2 * step * THREADS + i < count; };
  const Sample* mine = in + 2 * threadIdx.x;

  SamplePair<Sample> pairs[STEPS] = {};
  Sample before[STEPS] = {};
#pragma unroll
  for (int step = 0; step < STEPS; ++step) {
    const Sample* at = mine + 2 * step * THREADS;
    if constexpr (PLAIN) {
      if (wanted(step)) pairs[step] = *reinterpret_cast<const SamplePair<Sample>*>(at);
    } else {
      if (has(step, 0)) pairs[step].even = at[0];
      if (has(step, 1)) pairs[step].odd = at[1];
    }
    if (SIGNAL_PREEMPHASIS && wanted(step) && has(step, -1)) before[step] = at[-1];
  }
#pragma unroll
  for (int step = 0; step < STEPS; ++step) {
    const float even = pairs[step].even, odd = pairs[step].odd;
    const float2 pair = {has(step, 0) ? emphasised(even, before[step]) : 0,
                         has(step, 1) ? emphasised(odd, even) : 0};
    if (wanted(step)) samples[pair_place<THREADS>(step, threadIdx.x)] = pair;
  }
}

// Replaces the zeros past the clip's ends by mirror images. Must match Framing.sources.
template <class Sample>
__device__ __forceinline__ void mirror_ends(Samples& samples, const Sample* __restrict__ in,
                                            Tile tile) {
  const int count = tile.samples_before + tile.samples_left, extent = max(count, MIN_EXTENT);
  const int period = max(1, 2 * (extent - 1 + MIRRORS_END_SAMPLE));
  const auto fill = [&](int start, int end) {
    for (int i = start + threadIdx.x; i < end; i += THREADS) {
      int source = ((tile.samples_before + i) % period + period) % period;
      if (source >= extent) source = period - MIRRORS_END_SAMPLE - source;
      if (source >= count) continue;
      const Sample* at = in + (source - tile.samples_before);
      const Sample previous = SIGNAL_PREEMPHASIS && source ? at[-1] : 0;
      (&samples[pair_place(i / 2)].x)[i % 2] = emphasised(at[0], previous);
    }
  };
  const int needed = (tile.frames - 1) * HOP + FRAME_LENGTH;
  fill(0, min(-tile.samples_before, needed));
  fill(max(tile.samples_left, 0), needed);
}

template <class Sample>
__device__ __forceinline__ void stage_as(Samples& samples, const unsigned char* start, Tile tile) {
  const Sample* in = reinterpret_cast<const Sample*>(start);
  const bool is_aligned = reinterpret_cast<unsigned long long>(in) % (2 * sizeof(Sample)) == 0;
  if (is_aligned && tile.samples_before > 0 && tile.samples_left >= 2 * TILE_PAIRS) {
    return stage<true>(samples, in, tile);
  }
  stage<false>(samples, in, tile);
  if constexpr (MIRRORS) {
    __syncthreads();
    mirror_ends(samples, in, tile);
  }
}

__device__ __forceinline__ void stage_tile(Samples& samples, const unsigned char* batch,
                                           const unsigned char* prepared, Tile tile) {
  if (tile.encoding == INT16) {
    stage_as<short>(samples, batch + tile.offset, tile);
  } else {
    stage_as<float>(samples, (tile.encoding == PREPARED ? prepared : batch) + tile.offset, tile);
  }
}

// Asks the L2 cache for the samples of a tile whose block starts a little later.
constexpr unsigned TILES_AHEAD = 256;

__device__ __forceinline__ void prefetch(const unsigned char* batch, const unsigned char* prepared,
                                         const Tile& tile) {
#ifdef __CUDA_ARCH__
  constexpr int LINE_BYTES = 128;
  const int width = tile.encoding == INT16 ? sizeof(short) : sizeof(float);
  const int start = threadIdx.x * LINE_BYTES, end = min(tile.samples_left, TILE_FRAMES * HOP) * width;
  const unsigned char* at = (tile.encoding == PREPARED ? prepared : batch) + tile.offset + start;
  if (tile.samples_before >= 0 && start < end) asm volatile("prefetch.global.L2 [%0];" ::"l"(at));
#endif
}
