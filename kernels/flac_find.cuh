// Finds the frames of FLAC files, which record no lengths.

// Its size must match FRAME_BYTES in distmfcc.engines.gpu.decoding.
struct alignas(16) Frame {
  long long start;
  int size;  // 0 in a place that its file did not need
  int owner;
};

// 65,535 samples of 8 channels of 24 bits take 1.5 MiB.
constexpr int MAX_FRAME_BYTES = 16 << 20;
constexpr int MAX_RIVALS = 8;

// A round covers this many groups of 16 bytes. Each has a mask of where sound headers start.
constexpr int GROUPS = 8 * FIND_THREADS;
union alignas(16) Shared {
  unsigned short masks[GROUPS];
  uint4 mask_words[GROUPS / 8];
  long long frames_found;
};
__shared__ Shared shared;

// Follows headers in file order, and keeps each that starts at the sample where the last one ends.
//
// Samples can spell even that header. Then the true one comes later, as its rival, and the CRC-16
// of the frame before tells them apart. A wrong choice only gets the file declined.
class Chain {
 public:
  __device__ Chain(Frame* frames, const File& file, int owner)
      : frames_(frames), file_(file), owner_(owner), last_start_(file.start) {}

  __device__ void offer(const unsigned char* batch, long long at) {
    const FrameHeader header = frame_header(batch, at, file_);
    const bool is_complete = file_.samples && samples_ >= file_.samples;
    if (header.first_sample == samples_ && !is_complete && (count_ || at == file_.start)) {
      close_last(at);
      before_start_ = last_start_, rivals_left_ = count_ ? MAX_RIVALS : 0;
      ++count_;
    } else if (header.first_sample == last_first_sample_ && rivals_left_) {
      const bool last_is_true = crc16_holds(batch, before_start_, last_start_);
      rivals_left_ = last_is_true ? 0 : rivals_left_ - 1;
      if (last_is_true) return;
      record(count_ - 2, before_start_, at);
    } else {
      return;
    }
    last_start_ = at, last_first_sample_ = header.first_sample;
    samples_ = header.first_sample + header.samples;
  }

  // The samples of all frames, or DECLINED.
  __device__ long long finish() {
    close_last(file_.end);
    const bool adds_up = !file_.samples || (samples_ == file_.samples && count_ <= file_.pieces);
    return count_ && adds_up && sizes_are_sane_ ? samples_ : DECLINED;
  }

  __device__ long long count() const { return count_; }

 private:
  __device__ void close_last(long long end) {
    if (count_) record(count_ - 1, last_start_, end);
  }

  __device__ void record(long long number, long long start, long long end) {
    sizes_are_sane_ &= end - start <= MAX_FRAME_BYTES;
    if (number < file_.pieces) frames_[number] = {start, (int)(end - start), owner_};
  }

  Frame* frames_;
  const File& file_;
  int owner_, rivals_left_ = 0;
  long long last_start_, before_start_ = 0, last_first_sample_ = 0, samples_ = 0, count_ = 0;
  bool sizes_are_sane_ = true;
};

// A bit for each of the 16 bytes from `at` on at which a sound header starts.
__device__ __forceinline__ unsigned header_mask(const unsigned char* batch, long long at,
                                                const File& file) {
  const uint4 group = *reinterpret_cast<const uint4*>(batch + at);
  const unsigned next = at + 16 < file.end ? batch[at + 16] : 0;
  const unsigned words[] = {group.x, group.y, group.z, group.w, next};
  unsigned mask = 0;
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    const unsigned pair = __byte_perm(words[i / 4], words[i / 4 + 1], 0x10 + 0x11 * (i % 4));
    mask |= ((pair & 0xFEFF) == 0xF8FF) << i;
  }
  for (unsigned left = mask; left; left &= left - 1) {
    const int i = __ffs(left) - 1;
    if (at + i < file.start || !frame_header(batch, at + i, file).samples) mask ^= 1 << i;
  }
  return mask;
}

// One block per file. All threads look for headers, and thread 0 chains those of each round.
//
//   frames    [pieces of all files]  every element written; all of size 0 for a declined file
//   outcomes  [gridDim.x]            the samples that each file's frames hold, or DECLINED
//   batch     [bytes of files]       no byte outside a file's own slot is read
//   files     [gridDim.x]            with no samples and no pieces, a file is only counted
//
// A file's frames cover [start, end) and its samples with no gap and no overlap.
extern "C" __global__ void __launch_bounds__(FIND_THREADS)
find_frames(Frame* __restrict__ frames, long long* __restrict__ outcomes,
            const unsigned char* __restrict__ batch, const File* __restrict__ files) {
  const File file = files[blockIdx.x];
  frames += file.first_piece;
  Chain chain(frames, file, blockIdx.x);

  for (long long round = file.start / 16 * 16; round < file.end; round += 16 * GROUPS) {
    for (int group = threadIdx.x; group < GROUPS; group += FIND_THREADS) {
      const long long at = round + 16 * group;
      shared.masks[group] = at < file.end ? header_mask(batch, at, file) : 0;
    }
    __syncthreads();
    const int groups = min((file.end - round + 15) / 16, (long long)GROUPS);
    for (int first = 0; threadIdx.x == 0 && first < groups; first += 8) {
      const uint4 any = shared.mask_words[first / 8];
      if (!(any.x | any.y | any.z | any.w)) continue;
#pragma unroll 1
      for (int group = first; group < first + 8; ++group) {
        for (unsigned left = shared.masks[group]; left; left &= left - 1) {
          chain.offer(batch, round + 16 * group + __ffs(left) - 1);
        }
      }
    }
    __syncthreads();
  }

  if (threadIdx.x == 0) {
    const long long outcome = outcomes[blockIdx.x] = chain.finish();
    shared.frames_found = outcome == DECLINED ? 0 : chain.count();
  }
  __syncthreads();
  for (long long i = shared.frames_found + threadIdx.x; i < file.pieces; i += FIND_THREADS) {
    frames[i] = {};
  }
}
