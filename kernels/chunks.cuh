// How blocks and threads are laid over the rows of a ragged batch.

// Up to CHUNK_FRAMES consecutive rows of one clip: the work of one block of most kernels here.
//
//   bounds  [2][clips + 1]  where each clip's rows start and the last one's end; then their chunks
struct Chunk {
  long long clip;
  long long clip_row, clip_frames;
  long long first_frame;  // in its clip
  int frames;             // 0 in a spare chunk

  __device__ Chunk(const long long* __restrict__ bounds, long long clips) {
    const long long* chunk_bounds = bounds + clips + 1;
    clip = owner_of(blockIdx.x, chunk_bounds, clips);
    clip_row = bounds[clip], clip_frames = bounds[clip + 1] - clip_row;
    first_frame = (blockIdx.x - chunk_bounds[clip]) * CHUNK_FRAMES;
    frames = min(max(clip_frames - first_frame, 0LL), (long long)CHUNK_FRAMES);
  }

  __device__ long long first_row() const { return clip_row + first_frame; }
};

// Lays a block's threads over rows of WIDTH columns, so that neighbours read neighbouring values
// and each thread stays in one column. A row wider than the block takes several rounds.
template <int WIDTH>
struct Columns {
  static constexpr int AT_ONCE = WIDTH < THREADS ? WIDTH : THREADS, ROWS_AT_ONCE = THREADS / AT_ONCE;
  int first = threadIdx.x % AT_ONCE, first_frame = threadIdx.x / AT_ONCE;

  __device__ bool is_idle() const { return first_frame >= ROWS_AT_ONCE; }
};
