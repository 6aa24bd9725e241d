// A tile is up to TILE_FRAMES consecutive frames of one clip: the work of one block of `features`.

// Its size must match TILE_BYTES in distmfcc.engines.gpu.features.
struct alignas(16) Tile {
  long long offset;  // the byte at which its first frame starts, which may be before the clip
  long long first_row;
  int samples_before;  // from the start of the clip to there
  int samples_left;    // from there to its end. Both are capped, since a far end has no effect
  short frames;
  short encoding;
  int clip;
};

constexpr float LOWEST = -3e38f;

// Cuts every clip into tiles, so that the host's work grows with clips and not with frames.
//
// One block per clip, one thread per tile.
//
//   tiles        [tiles in the batch]  every element written once
//   peaks        [gridDim.x]           set to below any logarithm
//   clips        [gridDim.x]
//   row_bounds   [gridDim.x + 1]       where each clip's rows start, and where the last one's end
//   tile_bounds  [gridDim.x + 1]       the same for its tiles. Spare ones get no frames
extern "C" __global__ void plan_tiles(Tile* __restrict__ tiles, float* __restrict__ peaks,
                                      const Clip* __restrict__ clips,
                                      const long long* __restrict__ row_bounds,
                                      const long long* __restrict__ tile_bounds) {
  constexpr long long FAR = 1 << 28;
  const Clip clip = clips[blockIdx.x];
  const long long first_row = row_bounds[blockIdx.x], rows = row_bounds[blockIdx.x + 1] - first_row;
  const int sample_bytes = clip.encoding == INT16 ? sizeof(short) : sizeof(float);
  if (threadIdx.x == 0) peaks[blockIdx.x] = LOWEST;
  const long long count = tile_bounds[blockIdx.x + 1] - tile_bounds[blockIdx.x];
  for (long long i = threadIdx.x; i < count; i += blockDim.x) {
    const long long frame = i * TILE_FRAMES, start = FRAME_START + frame * HOP;
    Tile tile;
    tile.offset = clip.offset + start * sample_bytes;
    tile.first_row = first_row + frame;
    tile.samples_before = min(start, FAR);
    tile.samples_left = min(clip.samples - start, FAR);
    tile.frames = min(max(rows - frame, 0LL), (long long)TILE_FRAMES);
    tile.encoding = clip.encoding;
    tile.clip = blockIdx.x;
    tiles[tile_bounds[blockIdx.x] + i] = tile;
  }
}
