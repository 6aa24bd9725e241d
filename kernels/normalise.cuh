// CMVN over a whole clip, or over a window that slides along it.

// What to take off a column's values, and what to multiply them by.
struct Normaliser {
  float shift, scale = 1;

  __device__ Normaliser(double frames, double sum, double squares, double variance_floor) {
    const double mean = sum / frames;
    shift = mean;
    if constexpr (SCALES_VARIANCE) {
      const double least = LEAST_SPREAD * mean;
      scale = 1 / sqrt(fmax(squares / frames - mean * mean, fmax(least * least, variance_floor)));
    }
  }

  __device__ float operator()(float value) const { return (value - shift) * scale; }
};

// One block per chunk.
//
//   rows       [rows in the batch][STATIC_DIMS]  changed in place
//   clip_sums  [clips][1 + 2 STATIC_DIMS]        from `sum_clips`
extern "C" __global__ void __launch_bounds__(THREADS)
normalise_clips(float* __restrict__ rows, const double* __restrict__ clip_sums,
                const long long* __restrict__ bounds, long long clips) {
  const Columns<STATIC_DIMS> columns;
  if (columns.is_idle()) return;
  const Chunk chunk(bounds, clips);
  const double* sums = clip_sums + chunk.clip * (1 + 2 * STATIC_DIMS);
  rows += chunk.first_row() * STATIC_DIMS;
  for (int column = columns.first; column < STATIC_DIMS; column += columns.AT_ONCE) {
    const Normaliser normalised(sums[0], sums[1 + column], sums[1 + STATIC_DIMS + column],
                                VARIANCE_FLOOR);
#pragma unroll 8
    for (int frame = columns.first_frame; frame < chunk.frames; frame += columns.ROWS_AT_ONCE) {
      float& value = rows[frame * STATIC_DIMS + column];
      value = normalised(value);
    }
  }
}

// The frames [start, end) whose sums normalise frame t. Must match distmfcc.dsp.moments.windows.
struct Window {
  long long start, end;

  __device__ Window(long long t, long long frames) {
    start = max(t - (WINDOW_IS_CENTRED ? WINDOW_FRAMES / 2 : WINDOW_FRAMES), 0LL);
    end = WINDOW_IS_CENTRED ? start + WINDOW_FRAMES : max(t + 1, (long long)MIN_WINDOW_FRAMES);
    if (end > frames) start = max(start - (end - frames), 0LL), end = frames;
  }
};

// One block per chunk, one thread per column. The running sums start afresh in each chunk.
//
//   out   [rows in the batch][STATIC_DIMS]  every element written once
//   rows  [rows in the batch][STATIC_DIMS]
extern "C" __global__ void normalise_sliding(float* __restrict__ out, const float* __restrict__ rows,
                                             const long long* __restrict__ bounds, long long clips) {
  const Chunk chunk(bounds, clips);
  for (int column = threadIdx.x; column < STATIC_DIMS; column += blockDim.x) {
    const auto place = [&](long long t) { return (chunk.clip_row + t) * STATIC_DIMS + column; };
    long long start = Window(chunk.first_frame, chunk.clip_frames).start, end = start;
    double sum = 0, squares = 0;
    const auto add = [&](double value, double sign) {
      sum += sign * value, squares += sign * value * value;
    };
    for (long long t = chunk.first_frame; t < chunk.first_frame + chunk.frames; ++t) {
      const Window window(t, chunk.clip_frames);
      for (; end < window.end; ++end) add(rows[place(end)], 1);
      for (; start < window.start; ++start) add(rows[place(start)], -1);
      out[place(t)] = Normaliser(end - start, sum, squares, SLIDING_VARIANCE_FLOOR)(rows[place(t)]);
    }
  }
}
