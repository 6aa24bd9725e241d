// Reads and checks the bytes of one FLAC frame. Nothing here trusts them.
//
// Loads are aligned words that hold at least one byte of the frame, so they stay in its file's slot.

__device__ __forceinline__ unsigned big_endian(unsigned word) { return __byte_perm(word, 0, 0x0123); }

// Past the frame's last word it reads ones, which end any unary number.
class Bits {
 public:
  __device__ Bits(const unsigned char* batch, long long start, int size)
      : words_(reinterpret_cast<const unsigned*>(batch) + start / 4),
        end_(8 * ((int)(start % 4) + size)),
        word_count_((end_ + 31) / 32),
        ahead_(words_[0]) {
    take(8 * (start % 4));
  }

  // Up to 32 bits.
  __device__ __forceinline__ unsigned take(int count) {
    refill();
    const unsigned value = top() >> (32 - count);
    drop(count);
    return value;
  }

  __device__ __forceinline__ int take_signed(int count) {
    refill();
    const int value = count ? (long long)buffer_ >> (64 - count) : 0;
    drop(count);
    return value;
  }

  // The zeros before the next one.
  __device__ __forceinline__ unsigned take_unary() {
    unsigned zeros = 0;
    for (refill(); !top(); refill()) drop(32), zeros += 32;
    const int last = __clz(top());
    drop(last + 1);
    return zeros + last;
  }

  // A Rice code, still folded. In a damaged frame it can pass 32 bits.
  __device__ __forceinline__ unsigned long long take_rice(int parameter) {
    refill();
    const int zeros = __clz(top()), length = zeros + 1 + parameter;
    if (length > 32) {
      const unsigned long long quotient = take_unary();
      return quotient << parameter | take(parameter);
    }
    // The stop bit counts as 1 << parameter, and stands in for one of the zeros.
    const unsigned folded = ((unsigned)top() >> (32 - length)) + ((zeros - 1u) << parameter);
    drop(length);
    return folded;
  }

  // Negative once more has been read than the frame holds.
  __device__ long long bits_left() const { return end_ - (32LL * taken_ - held_); }

 private:
  __device__ __forceinline__ unsigned long long top() const { return buffer_ >> 32; }
  __device__ __forceinline__ void drop(int count) { buffer_ <<= count, held_ -= count; }

  // The load is a word ahead of its use, which hides some of its latency.
  __device__ __forceinline__ void refill() {
    if (held_ >= 32) return;
    buffer_ |= (unsigned long long)big_endian(ahead_) << (32 - held_);
    held_ += 32;
    ahead_ = ++taken_ < word_count_ ? words_[taken_] : ~0u;
  }

  const unsigned* words_;
  int end_, word_count_;
  unsigned ahead_;
  int taken_ = 0, held_ = 0;
  unsigned long long buffer_ = 0;
};

// Whether bytes [start, end) finish with their own CRC-16.
//
// They do if x^16 + x^15 + x^2 + 1 = (x + 1)(x^15 + x + 1) divides them. The first factor is their
// parity. Modulo the second, x^32 = x^4 + x^2, so a word takes a few shifts and no table. Zeros
// before and after change neither, so the bytes around are masked out.
__device__ bool crc16_holds(const unsigned char* batch, long long start, long long end) {
  const unsigned* words = reinterpret_cast<const unsigned*>(batch);
  const long long first = start / 4, last = (end - 1) / 4;
  unsigned parity = 0, rest = 0;
  const auto add = [&](unsigned word) {
    const unsigned carry = rest >> 28 ^ rest >> 30, both = rest ^ carry;
    rest = both << 4 ^ both << 2 ^ word;
    parity ^= word;
  };
  const unsigned head = ~0u >> 8 * (start % 4), tail = ~0u << 8 * (3 - (end - 1) % 4);
  if (first < last) add(big_endian(words[first]) & head);
#pragma unroll 8
  for (long long i = first + 1; i < last; ++i) add(big_endian(words[i]));
  add(big_endian(words[last]) & tail & (first < last ? ~0u : head));
  while (const unsigned high = rest >> 15) rest = (rest & 0x7FFF) ^ high ^ high << 1;
  return rest == 0 && __popc(parity) % 2 == 0;
}
