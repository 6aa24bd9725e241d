// Adds one order of time derivatives. The host puts DELTA_TAPS[orders][2 DELTA_REACH + 1] in front.
//
// One block per chunk, one thread per value. The taps add up to zero, so they are applied to
// differences: a constant column then gives exactly 0.
//
//   out    [rows in the batch][DIMS]         this order's columns are written, and with order 1
//                                            the static ones; it must hold all lower orders
//   rows   [rows in the batch][STATIC_DIMS]
extern "C" __global__ void __launch_bounds__(THREADS)
add_deltas(float* out, const float* __restrict__ rows, long long order,
           const long long* __restrict__ bounds, long long clips) {
  constexpr int TAPS = 2 * DELTA_REACH + 1;
  const Chunk chunk(bounds, clips);
  out += chunk.first_row() * DIMS, rows += chunk.first_row() * STATIC_DIMS;
  const bool is_chained = DELTAS_ARE_CHAINED && order > 1;
  const float* in = is_chained ? out + (order - 1) * STATIC_DIMS : rows;
  const int stride = is_chained ? DIMS : STATIC_DIMS;

  // The clip's first and last frame, counted from the chunk's first. Far ones have no effect.
  const int first = -min(chunk.first_frame, (long long)TAPS);
  const int last = min(chunk.clip_frames - chunk.first_frame, (long long)CHUNK_FRAMES + TAPS) - 1;
  const int inset = DELTAS_COPY_AT_ENDS && chunk.clip_frames >= TAPS ? DELTA_REACH : 0;

  for (unsigned i = threadIdx.x; i < chunk.frames * STATIC_DIMS; i += THREADS) {
    const int frame = i / STATIC_DIMS, column = i % STATIC_DIMS;
    const int centre = min(max(frame, first + inset), last - inset);
    const float middle = in[centre * stride + column];
    float sum = 0;
#pragma unroll
    for (int j = 0; j < TAPS; ++j) {
      const int other = min(max(centre + j - DELTA_REACH, first), last);
      sum = fmaf(DELTA_TAPS[(order - 1) * TAPS + j], in[other * stride + column] - middle, sum);
    }
    out[frame * DIMS + order * STATIC_DIMS + column] = sum;
    if (order == 1) out[frame * DIMS + column] = rows[i];
  }
}
