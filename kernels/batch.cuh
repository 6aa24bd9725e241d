// How the host describes a ragged batch.

// Must match distmfcc.audio.batch.Encoding.
enum Encoding { INT16 = 0, FLOAT32 = 1 };

// Must match distmfcc.audio.batch.CLIP_COLUMNS.
struct Clip {
  long long offset;  // of its first byte in the batch; a multiple of 16
  long long size;
  long long samples;
  long long encoding;
};
