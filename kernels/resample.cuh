// A polyphase filter for any ratio, as a banded matrix product.
//
// The phases repeat after a period of `outputs` samples, which take `inputs`. The periods of all
// clips are the rows of one matrix, and a block computes TILE_PERIODS rows by TILE_PHASES columns.
// Those need the same `width` inputs of each row, so both inputs and taps are used many times.

constexpr int LANES = 32;
constexpr int OWN_PERIODS = TILE_PERIODS / LANES, OWN_PHASES = 8;
static_assert(TILE_PERIODS * OWN_PHASES == TILE_PHASES * LANES, "a thread for each period");

// Where a period's inputs start, and which of them lie inside its clip.
struct alignas(16) Reach {
  long long first;
  unsigned skipped, present;
};

struct Shared {
  // An odd number of 16-byte words in a row puts the rows of a warp in different banks.
  alignas(16) float inputs[TILE_PERIODS][LANES + 4];
  Reach reaches[TILE_PERIODS];
  long long targets[TILE_PERIODS];
  int wanted[TILE_PERIODS];
};
__shared__ Shared shared;

// Each warp loads LANES inputs of LANES periods, one coalesced read at a time.
template <class Sample>
__device__ __forceinline__ void stage_inputs(const unsigned char* __restrict__ batch, int done) {
  constexpr int AT_ONCE = 16;
  const unsigned lane = threadIdx.x % LANES, k = done + lane;
  const Sample* in = reinterpret_cast<const Sample*>(batch) + k;
#pragma unroll
  for (int first = 0; first < LANES; first += AT_ONCE) {
    const int period = threadIdx.x - lane + first;
    Sample values[AT_ONCE] = {};
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      const Reach reach = shared.reaches[period + i];
      if (k - reach.skipped < reach.present) values[i] = in[reach.first];
    }
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) shared.inputs[period + i][lane] = values[i];
  }
}

// A warp has OWN_PHASES phases, so it reads one tap at a time; a lane has OWN_PERIODS periods.
// Each output adds its products in the order of the inputs, wherever it lies in a tile.
//
//   out      [bytes of prepared samples]  the targets' are written once
//   batch    [bytes in the batch]         a read beyond either end of a clip counts as zero
//   sources  [clips]                      all with one rate and one encoding
//   targets  [clips]
//   bounds   [clips + 1]                  where each clip's periods start, and the last one's end
//   taps     [tiles in a period][width][TILE_PHASES]
//   lead     the inputs that a tile needs before the place of its first phase
//
// Must match distmfcc.dsp.resampling.resample.
extern "C" __global__ void __launch_bounds__(TILE_PERIODS)
resample(unsigned char* __restrict__ out, const unsigned char* __restrict__ batch,
         const Clip* __restrict__ sources, const Clip* __restrict__ targets,
         const long long* __restrict__ bounds, long long clips, const float4* __restrict__ taps,
         long long inputs, long long outputs, long long lead, long long width) {
  const int tiles = (outputs + TILE_PHASES - 1) / TILE_PHASES, tile = blockIdx.x % tiles;
  const bool is_short = sources[0].encoding == INT16;
  {
    const long long row = (long long)(blockIdx.x / tiles) * TILE_PERIODS + threadIdx.x;
    const long long clip = owner_of(row, bounds, clips), period = row - bounds[clip];
    const Clip source = sources[clip], target = targets[clip];
    const long long phase = tile * TILE_PHASES, output = period * outputs + phase;
    const long long first = period * inputs + phase * inputs / outputs - lead;
    const long long skipped = max(-first, 0LL), end = min(source.samples - first, width);
    shared.reaches[threadIdx.x] = {source.offset / (is_short ? 2 : 4) + first, (unsigned)skipped,
                                   (unsigned)max(end - skipped, 0LL)};
    shared.targets[threadIdx.x] = target.offset / 4 + output;
    shared.wanted[threadIdx.x] = max(min(target.samples - output, outputs - phase), 0LL);
  }

  const int lane = threadIdx.x % LANES, phase = threadIdx.x / LANES * OWN_PHASES;
  taps += (tile * width * TILE_PHASES + phase) / 4;
  float sums[OWN_PERIODS][OWN_PHASES] = {};
  for (int done = 0; done < width; done += LANES, taps += LANES * TILE_PHASES / 4) {
    __syncthreads();
    is_short ? stage_inputs<short>(batch, done) : stage_inputs<float>(batch, done);
    __syncthreads();
#pragma unroll 2
    for (int first = 0; first < LANES; first += 4) {
      struct alignas(16) Four {
        float at[4];
      } values[OWN_PERIODS];
#pragma unroll
      for (int i = 0; i < OWN_PERIODS; ++i) {
        values[i] = *reinterpret_cast<const Four*>(&shared.inputs[i * LANES + lane][first]);
      }
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const float4* row = taps + (first + k) * (TILE_PHASES / 4);
        const float4 low = row[0], high = row[1];
        const float weights[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
        for (int i = 0; i < OWN_PERIODS; ++i) {
#pragma unroll
          for (int j = 0; j < OWN_PHASES; ++j) {
            sums[i][j] = fmaf(weights[j], values[i].at[k], sums[i][j]);
          }
        }
      }
    }
  }

  // The results go through shared memory, so that a warp writes one period's in one go.
  __syncthreads();
#pragma unroll
  for (int i = 0; i < OWN_PERIODS; ++i) {
#pragma unroll
    for (int j = 0; j < OWN_PHASES; ++j) shared.inputs[i * LANES + lane][phase + j] = sums[i][j];
  }
  __syncthreads();
  const float unit = is_short ? UNIT<short> : UNIT<float>;
  for (int i = 0; i < LANES; ++i) {
    const int period = threadIdx.x - lane + i;
    if (lane < shared.wanted[period]) {
      reinterpret_cast<float*>(out)[shared.targets[period] + lane] = shared.inputs[period][lane] * unit;
    }
  }
}
