// The decoding kernels, each call with exact copies of only the memory that it may touch. So ASan
// reports a stray access even where it would land in another clip. Blocks have one thread.
#include <cstring>
#include <memory>

// Stands in for `whole`, but holds only its bytes [start, end).
template <class Element>
class Window {
 public:
  Window(const Element* whole, long long start, long long end)
      : home_((char*)whole + start), start_(start), size_(end - start), copy_(new char[size_]) {
    std::memcpy(copy_.get(), home_, size_);
  }
  ~Window() { std::memcpy(home_, copy_.get(), size_); }
  operator Element*() { return reinterpret_cast<Element*>(copy_.get() - start_); }

 private:
  char* home_;
  long long start_, size_;
  std::unique_ptr<char[]> copy_;
};

using Bytes = Window<unsigned char>;

Bytes slot_of(const unsigned char* batch, const File& file) {
  return {batch, file.start / 16 * 16, (file.end + 15) / 16 * 16};
}

Bytes samples_of(unsigned char* out, const File& file, long long first, long long count) {
  const int width = file.encoding == INT16 ? 2 : 4;
  return {out, file.target + first * width, file.target + min(first + count, file.samples) * width};
}

Window<long long> outcome_of(long long* outcomes, int owner) { return {outcomes, 8 * owner, 8 * owner + 8}; }

void isolated_find_frames(Frame* frames, long long* outcomes, const unsigned char* batch, const File* files) {
  const File& file = files[blockIdx.x];
  Window<Frame> own(frames, 16 * file.first_piece, 16 * (file.first_piece + file.pieces));
  find_frames(own, outcome_of(outcomes, blockIdx.x), slot_of(batch, file), files);
}

void isolated_decode_frames(unsigned char* out, long long* outcomes, const unsigned char* batch,
                            const File* files, const Frame* frames) {
  const Frame& frame = frames[blockIdx.x];
  if (frame.size == 0) return;
  const File& file = files[frame.owner];
  const FrameHeader header = frame_header(batch, frame.start, file);
  decode_frames(samples_of(out, file, header.first_sample, header.samples),
                outcome_of(outcomes, frame.owner), slot_of(batch, file), files, frames);
}

void isolated_convert_pcm(unsigned char* out, long long* outcomes, const unsigned char* batch,
                          const File* files, const int* owners) {
  const File& file = files[owners[blockIdx.x]];
  convert_pcm(samples_of(out, file, (blockIdx.x - file.first_piece) * PCM_PIECE, PCM_PIECE),
              outcome_of(outcomes, owners[blockIdx.x]), Bytes(batch, file.start, file.end), files, owners);
}
