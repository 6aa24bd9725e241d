// A tile is up to TILE_FRAMES consecutive frames of one clip: the work of one block of `features`.

// Its size must match TILE_BYTES in distmfcc.engines.gpu.features.
struct alignas(16) Tile {
  long long offset;     // the byte at which its first frame starts
  long long first_row;
  int samples_left;     // from there to the end of the clip, capped at 2^30
  int frames;
  int starts_clip;
  int encoding;
};

// Cuts every clip into tiles, so that the host's work grows with clips and not with frames.
//
// One block per clip, one thread per tile.
//
//   tiles        [tiles in the batch]  every element written once
//   clips        [gridDim.x]
//   row_bounds   [gridDim.x + 1]       where each clip's rows start, and where the last one's end
//   tile_bounds  [gridDim.x + 1]       the same for its tiles
extern "C" __global__ void plan_tiles(Tile* __restrict__ tiles, const Clip* __restrict__ clips,
                                      const long long* __restrict__ row_bounds,
                                      const long long* __restrict__ tile_bounds) {
  const Clip clip = clips[blockIdx.x];
  const long long first_row = row_bounds[blockIdx.x], rows = row_bounds[blockIdx.x + 1] - first_row;
  const int sample_bytes = clip.encoding == INT16 ? sizeof(short) : sizeof(float);
  for (long long i = threadIdx.x; i * TILE_FRAMES < rows; i += blockDim.x) {
    const long long frame = i * TILE_FRAMES;
    Tile tile;
    tile.offset = clip.offset + frame * HOP * sample_bytes;
    tile.first_row = first_row + frame;
    tile.samples_left = min(clip.samples - frame * HOP, 1LL << 30);
    tile.frames = min(rows - frame, (long long)TILE_FRAMES);
    tile.starts_clip = i == 0;
    tile.encoding = clip.encoding;
    tiles[tile_bounds[blockIdx.x] + i] = tile;
  }
}
