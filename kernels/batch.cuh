// How the host describes a ragged batch.

// Must match distmfcc.audio.batch.Encoding.
enum Encoding { INT16 = 0, FLOAT32 = 1 };

// Must match CLIP_TABLE in distmfcc.engines.gpu.features.
struct Clip {
  long long offset;      // of its first byte in the batch; a multiple of 16
  long long samples;
  long long encoding;
  long long first_row;   // in the batch's output
  long long rows;
  long long first_tile;
};
