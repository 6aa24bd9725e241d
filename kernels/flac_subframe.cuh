// One channel of a FLAC frame (RFC 9639, section 9.2).
//
// Every type is decoded as a linear prediction plus a residual, so the threads of a warp share one
// loop. A verbatim subframe has order 0 and a residual of plain bits. A constant one predicts its
// last sample, and has a residual of no bits.

constexpr int USUAL_ORDER = 12, MAX_ORDER = 32;

__device__ const int FIXED_PREDICTORS[5][4] = {
    {0, 0, 0, 0}, {1, 0, 0, 0}, {2, -1, 0, 0}, {3, -3, 1, 0}, {4, -6, 4, -1}};

struct Subframe {
  enum Kind { CONSTANT, VERBATIM, FIXED, LPC, RESERVED } kind;
  int order;
  int wasted_bits;
  int depth;  // without the wasted bits
};

__device__ __forceinline__ Subframe subframe_header(Bits& bits, int depth) {
  const int type = bits.take(7);  // with the zero bit before it
  const int wasted = bits.take(1) ? bits.take_unary() + 1 : 0;
  const auto as = [&](Subframe::Kind kind, int order) {
    return Subframe{wasted < depth ? kind : Subframe::RESERVED, order, wasted, depth - wasted};
  };
  if (type == 0) return as(Subframe::CONSTANT, 1);
  if (type == 1) return as(Subframe::VERBATIM, 0);
  if (type >= 8 && type <= 12) return as(Subframe::FIXED, type - 8);
  if (type >= 32 && type < 64) return as(Subframe::LPC, type - 31);
  return as(Subframe::RESERVED, 0);
}

// The partitions of a residual, as one run of numbers.
class Residual {
 public:
  // False if its header is not valid.
  __device__ __forceinline__ bool open(Bits& bits, const Subframe& subframe, int samples) {
    if (subframe.kind == Subframe::CONSTANT || subframe.kind == Subframe::VERBATIM) {
      left_ = samples, is_plain_ = true;
      parameter_ = subframe.kind == Subframe::VERBATIM ? subframe.depth : 0;
      return true;
    }
    const int method = bits.take(2), partition_order = bits.take(4);
    parameter_bits_ = 4 + method;
    partition_samples_ = samples >> partition_order;
    if (method > 1 || partition_samples_ << partition_order != samples) return false;
    open_partition(bits);
    left_ -= subframe.order;
    return left_ >= 0;
  }

  __device__ __forceinline__ int next(Bits& bits) {
    if (left_ == 0) open_partition(bits);
    --left_;
    if (is_plain_) return bits.take_signed(parameter_);
    const unsigned long long folded = bits.take_rice(parameter_);
    excess_ |= folded >> 32;
    return ((unsigned)folded >> 1) ^ -((unsigned)folded & 1);
  }

  __device__ bool fits_32_bits() const { return excess_ == 0; }

 private:
  __device__ __forceinline__ void open_partition(Bits& bits) {
    left_ = partition_samples_;
    parameter_ = bits.take(parameter_bits_);
    is_plain_ = parameter_ == (1 << parameter_bits_) - 1;
    if (is_plain_) parameter_ = bits.take(5);
  }

  int left_ = 0, parameter_ = 0, parameter_bits_ = 0, partition_samples_ = 0;
  unsigned excess_ = 0;
  bool is_plain_ = false;
};

// The transposed form: a sample is added to all the predictions that need it. So the next one waits
// for a single product, and no history is moved about. 32 products of 15 by 32 bits fit 64 bits.
template <int ORDER>
class Predictor {
 public:
  // False if the parameters are not valid.
  __device__ __forceinline__ bool open(Bits& bits, const Subframe& subframe) {
    if (subframe.kind != Subframe::LPC) {
#pragma unroll
      for (int i = 0; i < 4; ++i) weights_[i] = FIXED_PREDICTORS[subframe.order][i];
      return true;
    }
    const int precision = bits.take(4) + 1;
    shift_ = bits.take_signed(5);
#pragma unroll
    for (int i = 0; i < ORDER; ++i) weights_[i] = bits.take_signed(i < subframe.order ? precision : 0);
    return precision < 16 && shift_ >= 0;
  }

  __device__ __forceinline__ long long prediction() const { return sums_[0] >> shift_; }

  __device__ __forceinline__ void add(int sample) {
#pragma unroll
    for (int i = 0; i < ORDER; ++i) {
      sums_[i] = (long long)weights_[i] * sample + (i + 1 < ORDER ? sums_[i + 1] : 0);
    }
  }

 private:
  int weights_[ORDER] = {}, shift_ = 0;
  long long sums_[ORDER] = {};
};

// Non-zero unless `value` fits `depth` signed bits.
__device__ __forceinline__ unsigned long long beyond(long long value, int depth) {
  return (unsigned long long)(value + (1 << (depth - 1))) >> depth;
}

template <int ORDER, class Sink>
__device__ __forceinline__ bool decode_samples(Sink& sink, Bits& bits, const Subframe& subframe,
                                               int samples) {
  // The first samples come before the weights that they must be multiplied by.
  Bits warm_up = bits;
  for (int i = 0; i < subframe.order; ++i) bits.take(subframe.depth);
  Predictor<ORDER> predictor;
  Residual residual;
  if (!predictor.open(bits, subframe) || !residual.open(bits, subframe, samples)) return false;

  const auto emit = [&](int i, int sample) {
    predictor.add(sample);
    sink.put(i, (unsigned)sample << subframe.wasted_bits);
  };
  for (int i = 0; i < subframe.order; ++i) emit(i, warm_up.take_signed(subframe.depth));
  unsigned long long excess = 0;
  for (int i = subframe.order; i < samples; ++i) {
    const long long sample = residual.next(bits) + predictor.prediction();
    excess |= beyond(sample, subframe.depth);
    emit(i, sample);
  }
  return !excess && residual.fits_32_bits();
}

// Gives `sink` each of the samples, in order, or returns false. It gives no more than that.
template <class Sink>
__device__ __forceinline__ bool decode_subframe(Sink& sink, Bits& bits, int depth, int samples) {
  const Subframe subframe = subframe_header(bits, depth);
  // A predictor must leave a sample to predict (section 9.2.7).
  const bool is_too_short = subframe.kind != Subframe::CONSTANT && subframe.order >= samples;
  if (subframe.kind == Subframe::RESERVED || is_too_short) return false;
  return subframe.order <= USUAL_ORDER ? decode_samples<USUAL_ORDER>(sink, bits, subframe, samples)
                                       : decode_samples<MAX_ORDER>(sink, bits, subframe, samples);
}
